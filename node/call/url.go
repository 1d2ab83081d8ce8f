package call

import (
	"slices"
	"strings"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger/identity"
)

// OutsideNotice goes with every payment to a URL.
const OutsideNotice = "This seller is outside the network: there is no signed receipt and no refund."

// IsURL reports whether a target is a seller outside the network.
func IsURL(target string) bool {
	scheme, _, found := strings.Cut(target, "://")
	return found && (strings.EqualFold(scheme, "https") || strings.EqualFold(scheme, "http"))
}

func (o Order) checkURL() error {
	switch {
	case len(o.Input) > 0 && o.Body != nil:
		return fault.New("bad_request", "give an input or a body, and not both")
	case o.Capability != "" || o.MinScore != 0 || o.MinSuccess != 0 || o.MaxLatencyMillis != 0:
		return fault.New("bad_request", "a URL has no capabilities and no record to choose by")
	case o.MayRepeat():
		return fault.New("bad_request", "a URL has no other seller to move on to")
	case o.Escrowed() || !slices.Contains([]string{"", escrow.Exact, ChannelScheme}, o.Scheme()):
		return fault.New("bad_request", "a URL is paid directly, by the exact scheme or by channel")
	}
	return nil
}

func (o Order) hashURL() string {
	return identity.Digest(o.Target, strings.ToUpper(o.Method), string(escrow.Marshal(o.Headers)), string(o.Input), string(o.Body)).String()
}
