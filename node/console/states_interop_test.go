//go:build interop

package console_test

import (
	"net/http/httptest"
	"testing"

	"hanse/node/console"
)

func TestInteropRareStatesCanBeRead(t *testing.T) {
	b := startBrowser(t)
	for _, state := range console.RareStates() {
		b.run(state.Name, func(t *testing.T, b *browser) {
			server := httptest.NewServer(state.Handler())
			t.Cleanup(server.Close)
			b.visit(server.URL+"/console/", state.Says)
			b.gone("Asking peers and the chain")
			b.gone("Checking each deposit")
			b.look(state.Name)
		})
	}
}
