package link

import (
	"net/http"
	"net/url"
	"strings"
)

const maxRedirects = 5

func followNone(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// followWithinOrigin follows no redirect that would carry a key away, or turn a POST into a GET by mistake.
func followWithinOrigin(next *http.Request, via []*http.Request) (err error) {
	last := via[len(via)-1]
	switch {
	case len(via) > maxRedirects || originOf(next.URL) != originOf(last.URL):
		return http.ErrUseLastResponse
	case next.Method == last.Method || next.Response.StatusCode == http.StatusSeeOther:
		return nil
	case !samePath(next.URL, last.URL):
		return http.ErrUseLastResponse
	}
	// A 301 or 302 that adds a slash means the same request.
	next.Method, next.Header = last.Method, last.Header.Clone()
	next.GetBody, next.ContentLength = last.GetBody, last.ContentLength
	if last.GetBody != nil {
		next.Body, err = last.GetBody()
	}
	return err
}

// followToSameRoute is for requests that a buyer shapes. Another route may be a login page, or not for sale.
func followToSameRoute(next *http.Request, via []*http.Request) error {
	last := via[len(via)-1]
	toResult := next.Response.StatusCode == http.StatusSeeOther && last.Method != http.MethodGet
	if !samePath(next.URL, last.URL) && !toResult {
		return http.ErrUseLastResponse
	}
	return followWithinOrigin(next, via)
}

func samePath(a, b *url.URL) bool {
	return strings.TrimSuffix(a.Path, "/") == strings.TrimSuffix(b.Path, "/")
}

func originOf(target *url.URL) string {
	usual := map[string]string{"http": ":80", "ws": ":80", "https": ":443", "wss": ":443"}[target.Scheme]
	return target.Scheme + "://" + strings.TrimSuffix(strings.ToLower(target.Host), usual)
}
