package link

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// serve links to a service that the handler plays.
func serve(t *testing.T, spec Spec, handler http.HandlerFunc) Link {
	service := httptest.NewServer(handler)
	t.Cleanup(service.Close)
	spec.To = service.URL + spec.To
	l, err := New(spec, twoCapabilities(t), "", Env{})
	require.NoError(t, err)
	return l
}

func TestARejectionGivesItsReasonWithoutSecrets(t *testing.T) {
	spec := Spec{To: "/?key=in%2Fquery", Headers: []Header{{Name: "Authorization", Value: "Basic YW5uYTpodW50ZXIy"}, {Name: "Cookie", Value: "sid=c00kie; v=1"}}}
	l := serve(t, spec, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status, _ := strconv.Atoi(string(body))
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"why": "no such harbour", "saw": "%s %s%s in\/query hunter\u0032 c00kie", "more": "%s"}`,
			r.Header.Get("Authorization"), r.Host, r.RequestURI, strings.Repeat("é", 2000))
	})
	for status, rejected := range map[int]bool{400: true, 404: true, 409: true, 422: true, 401: false, 403: false, 429: false, 500: false} {
		_, err := run(t.Context(), l, "data.plain@1", strconv.Itoa(status))
		var failure *Failure
		require.ErrorAs(t, err, &failure)
		require.Equal(t, rejected, IsRejection(err), status)
		require.Equal(t, rejected, strings.Contains(failure.Message, "no such harbour"), status)
		require.LessOrEqual(t, utf8.RuneCountInString(failure.Message), MaxReason)
		require.NotRegexp(t, `YW5u|query|hunter|c00kie|127\.0`, failure.Message)
	}
}

func TestUnitsComeFromTheHeaderTrailerOrUsage(t *testing.T) {
	l := serve(t, Spec{}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		name, value, _ := strings.Cut(string(body), "=")
		w.Header().Set(name, value)
		fmt.Fprint(w, "{}")
	})
	for sent, want := range map[string]int{
		UnitsHeader + "=12": 12, http.TrailerPrefix + UnitsHeader + "=7": 7, UnitsHeader + "=0": 0, UnitsHeader + "=1.2": 2,
		UnitsHeader + "=-1": -1, UnitsHeader + "=NaN": -1, "Other=3": -1,
	} {
		reply, err := l.Run(t.Context(), Job{Capability: "data.plain@1", Input: []byte(sent)})
		require.NoError(t, err)
		_, err = io.ReadAll(reply.Body)
		require.NoError(t, err)
		units, ok := reply.Units()
		require.Equal(t, want >= 0, ok, sent)
		require.EqualValues(t, max(want, 0), units, sent)
	}
	for usage, want := range map[string]string{
		`13`: "13", `{"words_processed": 13, "model": "m"}`: "13", `{"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}`: "7",
		`{"input_tokens": 3, "output_tokens": 4}`: "7", `{"words": 1, "ms": 2}`: "", ``: "",
	} {
		require.Equal(t, want, usageUnits([]byte(usage)), usage)
	}
}
