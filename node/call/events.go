package call

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"hanse/node/call/link"
)

// EventStream is the media type of server-sent events.
const EventStream = "text/event-stream"

// answerMark starts the last event of a stream, whose data is the answer with its receipt.
const answerMark = "event: hanse.receipt\n"

// IsEventStream reports whether a media type is EventStream.
func IsEventStream(mediaType string) bool {
	return strings.HasPrefix(strings.ToLower(mediaType), EventStream)
}

// ThenAnswer reads events, and then the last event, with the one line of JSON that answer returns.
func ThenAnswer(events io.ReadCloser, answer func() ([]byte, error)) io.ReadCloser {
	return &answered{ReadCloser: events, answer: answer}
}

type answered struct {
	io.ReadCloser
	answer func() ([]byte, error)
	end    streamEnd
	last   io.Reader
}

func (a *answered) Read(p []byte) (int, error) {
	if a.last == nil {
		n, err := a.ReadCloser.Read(p)
		a.end.note(p[:n])
		if n > 0 || !errors.Is(err, io.EOF) {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return n, err
		}
		body, err := a.answer()
		if err != nil {
			return 0, err
		}
		a.last = bytes.NewReader(slices.Concat(a.end.missing(), []byte(answerMark+"data: "), body, []byte("\n\n")))
	}
	return a.last.Read(p)
}

// streamEnd is the last bytes of a stream.
type streamEnd []byte

func (e *streamEnd) note(p []byte) {
	const kept = 3
	*e = append(*e, p[max(0, len(p)-kept):]...)
	*e = (*e)[max(0, len(*e)-kept):]
}

// missing returns what it takes to end the last event.
func (e streamEnd) missing() []byte {
	switch text := string(e); {
	case text == "" || strings.HasSuffix(text, "\n\n") || strings.HasSuffix(text, "\n\r\n"):
		return nil
	case strings.HasSuffix(text, "\n"):
		return []byte("\n")
	}
	return []byte("\n\n")
}

// copyEvents copies lines as they come, up to answerMark, and reports whether it met that.
// The lines that came together go in one write, since each write wakes every follower.
func copyEvents(out io.Writer, from *bufio.Reader, end *streamEnd) (marked bool, err error) {
	to := bufio.NewWriter(out)
	defer func() { err = cmp.Or(to.Flush(), err) }()
	for midLine := false; ; {
		waiting, _ := from.Peek(from.Buffered()) // That much is there.
		if bytes.IndexByte(waiting, '\n') < 0 {
			if err := to.Flush(); err != nil {
				return false, err
			}
		}
		line, err := from.ReadSlice('\n')
		if !midLine && string(bytes.TrimRight(line, "\r\n")) == strings.TrimSpace(answerMark) {
			return true, nil
		}
		if _, err := to.Write(line); err != nil {
			return false, err
		}
		end.note(line)
		midLine = errors.Is(err, bufio.ErrBufferFull)
		if errors.Is(err, io.EOF) {
			return false, nil
		}
		if err != nil && !midLine {
			return false, err
		}
	}
}

// CopyServiceEvents leaves out any answerMark, so that a service cannot pose as its node.
func CopyServiceEvents(to io.Writer, from io.Reader) (err error) {
	var end streamEnd
	for lines, marked := bufio.NewReader(from), true; marked; {
		if marked, err = copyEvents(to, lines, &end); err != nil {
			return err
		}
	}
	_, err = to.Write(end.missing())
	return err
}

// ReadEvents copies a stream's events as they come, and returns the answer that ends it.
func ReadEvents(to io.Writer, stream io.Reader) ([]byte, error) {
	lines := bufio.NewReader(stream)
	if _, err := copyEvents(to, lines, new(streamEnd)); err != nil {
		return nil, err
	}
	last, err := link.ReadJSON(lines)
	answer, isData := bytes.CutPrefix(last, []byte("data: "))
	if err == nil && (!isData || !bytes.HasSuffix(answer, []byte("\n\n"))) {
		err = io.ErrUnexpectedEOF
	}
	return answer, err
}
