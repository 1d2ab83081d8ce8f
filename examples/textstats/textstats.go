// Package textstats is an ordinary HTTP service that measures a text. It knows nothing of hanse.
package textstats

import (
	"cmp"
	_ "embed"
	"encoding/json/v2"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Manifest describes and prices the service.
//
//go:embed manifest.json
var Manifest []byte

const (
	maxBodyBytes = 1 << 20
	topWords     = 5
)

// Handler answers a POST of {"text": "…"} with the text's statistics, and a GET with "ok".
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		var input struct {
			Text *string `json:"text"`
		}
		if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxBodyBytes), &input); err != nil || input.Text == nil {
			http.Error(w, `send {"text": "…"}, in at most 1 MiB`, http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.MarshalWrite(w, measure(*input.Text)) // It fails only when the caller has gone.
	})
	return mux
}

type statistics struct {
	Words        int         `json:"word_count"`
	UniqueWords  int         `json:"unique_words"`
	Sentences    int         `json:"sentence_count"`
	Characters   int         `json:"character_count"`
	ReadingGrade float64     `json:"reading_grade"`
	TopWords     []wordCount `json:"top_words"`
}

type wordCount struct {
	Word  string `json:"word"`
	Count int    `json:"count"`
}

var (
	// A word keeps its inner marks, as in "don't", "peer-to-peer" and "3.14".
	wordForm    = regexp.MustCompile(`[\pL\pN][\pL\pM\pN]*(?:['’.-][\pL\pM\pN]+)*`)
	sentenceEnd = regexp.MustCompile(`[.!?…]+["'”’)]*\s|[。！？]`)
)

func measure(text string) statistics {
	s := statistics{Characters: utf8.RuneCountInString(text)}
	counts := map[string]int{}
	letters := 0
	for _, sentence := range sentenceEnd.Split(text, -1) {
		words := wordForm.FindAllString(sentence, -1)
		if len(words) > 0 {
			s.Sentences++
		}
		for _, word := range words {
			s.Words++
			letters += utf8.RuneCountInString(word)
			counts[strings.ToLower(word)]++
		}
	}
	if s.Words == 0 {
		return s
	}
	s.UniqueWords = len(counts)
	// This is the Automated Readability Index.
	grade := 4.71*float64(letters)/float64(s.Words) + 0.5*float64(s.Words)/float64(s.Sentences) - 21.43
	s.ReadingGrade = math.Round(max(0, grade)*10) / 10
	ranked := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for _, word := range ranked[:min(topWords, len(ranked))] {
		s.TopWords = append(s.TopWords, wordCount{word, counts[word]})
	}
	return s
}
