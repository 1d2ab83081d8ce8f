package textstats

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

func post(body string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
	return reply
}

func TestResultsFitTheManifest(t *testing.T) {
	m, err := manifest.Check(Manifest, manifest.Options{})
	require.NoError(t, err)
	for input, want := range map[string]string{
		`{"text": ""}`: `{"word_count": 0, "unique_words": 0, "sentence_count": 0, "character_count": 0, "reading_grade": 0, "top_words": []}`,
		`{"text": "Lübeck doesn't pay 3.50. Merchants pay Lübeck!"}`: `{"word_count": 7, "unique_words": 5, "sentence_count": 2,
			"character_count": 46, "reading_grade": 5.9, "top_words": [{"word": "lübeck", "count": 2}, {"word": "pay", "count": 2},
			{"word": "3.50", "count": 1}, {"word": "doesn't", "count": 1}, {"word": "merchants", "count": 1}]}`,
	} {
		require.NoError(t, m.Capabilities[0].Input.Validate([]byte(input)))
		result := post(input).Body
		require.JSONEq(t, want, result.String())
		require.NoError(t, m.Capabilities[0].Output.Validate(result.Bytes()))
	}
}

func TestBadInputIsRefused(t *testing.T) {
	for _, input := range []string{"", "{}", `{"text": 1}`, `{"text": "` + strings.Repeat("a", maxBodyBytes) + `"}`} {
		require.Equal(t, http.StatusBadRequest, post(input).Code)
	}
}
