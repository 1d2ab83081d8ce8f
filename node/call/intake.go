package call

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/node/call/files"
)

const (
	// stallTimeout ends one try at a download that has not moved by a downloadStep.
	stallTimeout = 30 * time.Second
	downloadStep = 64 << 10
)

// intake receives one call's answer: its events as they come, its envelope, and then its file.
type intake struct {
	*Buyer
	delivery
	capability *manifest.Capability
	attempt    *attempt
	// payment is nil for a free call.
	payment *escrow.Payment
	draft   *files.Draft
}

func (b *Buyer) intake(d delivery, capability *manifest.Capability, a *attempt, payment *escrow.Payment) *intake {
	return &intake{Buyer: b, delivery: d, capability: capability, attempt: a, payment: payment}
}

func badAnswer(why string) error {
	return fault.New("bad_answer", "the seller's answer cannot be trusted: %s", why)
}

// open starts the file, or goes on with what a paid call had received before a restart.
func (in *intake) open(total int64) (err error) {
	if in.draft == nil {
		shelf := in.cfg.Files.at(in.capability.Price)
		if in.payment == nil {
			shelf.Remove(boughtName(in.ID))
		}
		if in.draft, err = shelf.Draft(boughtName(in.ID), in.capability.Files.MaxBytes); err != nil {
			return err
		}
	}
	in.attempt.mu.Lock()
	defer in.attempt.mu.Unlock()
	in.attempt.download, in.attempt.total = in.draft, total
	return nil
}

// read returns the checked answer of a reply with status 200.
func (in *intake) read(reply Reply) (answer Answer, err error) {
	defer reply.Close()
	if reply.Stream == nil {
		return in.check(reply.Body)
	}
	if !in.capability.Files.Takes(EventStream) {
		return answer, badAnswer("it is an event stream, which the manifest does not offer")
	}
	if err := in.open(0); err != nil {
		return answer, err
	}
	in.attempt.stream(in.draft)
	// A request that is sent again gets the stream from its start.
	body, err := ReadEvents(&skipping{in.draft, in.draft.Size()}, reply.Stream)
	if err != nil {
		return answer, in.broken(err)
	}
	return in.check(body)
}

func (in *intake) broken(err error) error {
	switch {
	case errors.Is(err, files.ErrTooLarge):
		return badAnswer("it is larger than the manifest allows")
	case errors.Is(err, files.ErrFull):
		return err
	}
	return unreachable(in.Home, err)
}

// skipping drops the first bytes written to it.
type skipping struct {
	io.Writer
	left int64
}

func (s *skipping) Write(p []byte) (int, error) {
	skipped := min(s.left, int64(len(p)))
	s.left -= skipped
	n, err := s.Writer.Write(p[skipped:])
	return int(skipped) + n, err
}

// check accepts an answer only if the home signed a receipt for this request, this payment and this result.
func (in *intake) check(body []byte) (answer Answer, err error) {
	if err := json.Unmarshal(body, &answer); err != nil {
		return Answer{}, badAnswer("it is not a response envelope")
	}
	answer.FileURL = ""
	receipt, err := VerifyReceipt(answer.Receipt, in.cfg.Network)
	switch {
	case err != nil:
	case max(len(answer.ProtocolVersion), len(answer.TraceID), len(answer.Salt)) > maxTraceID:
		// Unlike the result, these are kept for good.
		err = errors.New("a member of its envelope is too long")
	case receipt.Node != in.Home.Node || receipt.Payee != in.Agent || receipt.Capability != in.capability.ID ||
		receipt.RequestID != answer.RequestID || receipt.InputHash != contentHash(answer.Salt, in.Request.Input):
		err = errors.New("the receipt is for another request")
	case receipt.Status != answer.Status || receipt.ResultHash != contentHash(answer.Salt, answer.Result):
		err = errors.New("the receipt is for another result")
	case in.payment == nil && receipt.Amount != 0,
		in.payment != nil && (receipt.RequestID != in.payment.Request || receipt.Amount != in.payment.Transfer.Amount):
		err = errors.New("the receipt is for another payment")
	case answer.Status == Failed && answer.Error != nil:
		answer.Result = nil
		answer.Error = sellerSaid(http.StatusOK, *answer.Error)
		answer.Error.RequestID = answer.RequestID
		return answer, nil
	case answer.Status != Completed:
		err = errors.New("it is neither a result nor a failure")
	case receipt.ResultKind == FileResult:
		answer.FileURL, err = BoughtPath+url.PathEscape(in.ID), in.checkFile(answer.Result)
	case in.capability.Files.Declared:
		err = errors.New("the result is not the file that the manifest offers")
	default:
		if err = in.capability.Output.Validate(answer.Result); err != nil {
			err = fmt.Errorf("the result does not fit the output schema: %w", err)
		}
	}
	if err != nil {
		return Answer{}, badAnswer(err.Error())
	}
	answer.Error = nil
	return answer, nil
}

func parseFile(result jsontext.Value) (file File, err error) {
	err = json.Unmarshal(result, &file)
	return file, err
}

func (in *intake) checkFile(result jsontext.Value) error {
	file, err := parseFile(result)
	if allowed := in.capability.Files; err != nil || !allowed.Takes(file.Type) || file.Size < 0 || file.Size > allowed.MaxBytes {
		return errors.New("the file's type or size is not one that the manifest allows")
	}
	return nil
}

// download fetches what is missing of an answer's file, until it has stalled for as long as patience.
func (in *intake) download(ctx context.Context, answer Answer, patience time.Duration) error {
	if answer.FileURL == "" {
		return nil
	}
	file, err := parseFile(answer.Result)
	if err = errors.Join(err, in.open(file.Size)); err != nil {
		return err
	}
	resumed := in.draft.Size() > 0
	for moved := time.Now(); in.draft.Size() < file.Size; {
		before := in.draft.Size()
		err := in.fetch(ctx, filePath(answer.RequestID, answer.Salt), file.Size-before)
		if in.draft.Size()-before >= downloadStep {
			moved = time.Now()
		}
		if err != nil && (!in.mayPass(err) || time.Since(moved) > patience || pause(ctx, resendAfter(moved)) != nil) {
			return err
		}
	}
	if in.draft.Size() == file.Size && in.draft.SHA256() == file.SHA256 {
		return in.draft.Finish()
	}
	if !resumed {
		return badAnswer("the file is not the one that the receipt names")
	}
	// A crash can leave rubbish at the end of half a file.
	in.draft.Discard()
	in.draft = nil
	return in.download(ctx, answer, patience)
}

// mayPass is true of an error that is worth waiting out. A paid call waits for room too.
func (in *intake) mayPass(err error) bool {
	if errors.Is(err, files.ErrFull) {
		return in.payment != nil
	}
	return fault.From(err).Retryable && !fault.Is(err, "bad_answer")
}

func (in *intake) fetch(ctx context.Context, path string, missing int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	response, err := in.homes.File(ctx, in.Home, path, fmt.Sprintf("bytes=%d-", in.draft.Size()))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for missing > 0 {
		n, err := io.CopyN(in.draft, response.Body, min(missing, downloadStep))
		if err != nil {
			return in.broken(err)
		}
		missing -= n
		stalled.Reset(stallTimeout)
	}
	return nil
}

// end turns an error into a failed answer, and lets go of the file.
func (in *intake) end(answer Answer, err error) Answer {
	if err != nil {
		answer = failed(answer, fault.From(err))
	}
	if in.close(); in.draft != nil && answer.FileURL == "" && in.attempt.events == nil {
		in.draft.Discard()
	}
	return answer
}

func (in *intake) close() {
	if in.draft != nil {
		in.draft.Close()
	}
}

func failed(answer Answer, why *fault.Error) Answer {
	own := *why
	answer.ProtocolVersion, answer.Status, answer.Error, answer.Result, answer.FileURL = protocolVersion, Failed, &own, nil, ""
	return answer
}
