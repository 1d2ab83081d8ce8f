package manifest

import (
	"net/url"
	"strconv"

	"hanse/internal/guard"
)

func (r *reader) endpointURL(n *node) string {
	text, ok := r.string(n)
	address := webURL(text)
	switch {
	case !ok:
	case address == nil:
		r.fault(n, `%q is not a web address; write one such as "https://agent.example.com"`, clip(text))
	case address.User != nil:
		r.fault(n, "has a user name or password, which everyone could read in the listing; remove it")
	case r.Reach != nil:
		if err := r.Reach(text); err != nil {
			r.fault(n, "%q %v", clip(text), err)
		}
	case r.AllowLocalEndpoints:
	case !guard.PublicHost(address.Hostname()):
		r.fault(n, "%q is not a public host; write a public https:// address (--allow-local-endpoints accepts a local one)", clip(address.Hostname()))
	case address.Scheme != "https":
		r.fault(n, "is not HTTPS; start it with https://")
	}
	return text
}

// webURL returns nil unless text is an absolute HTTP or HTTPS address.
func webURL(text string) *url.URL {
	const longest = 2048
	address, err := url.Parse(text)
	if err != nil || len(text) > longest || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http" {
		return nil
	}
	if _, err := strconv.ParseUint("0"+address.Port(), 10, 16); err != nil {
		return nil
	}
	return address
}
