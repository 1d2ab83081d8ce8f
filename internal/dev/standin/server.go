package standin

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"time"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
)

// Server is a stand-in on a loopback port.
type Server struct {
	*Ledger
	// URL is for WebSockets. The same port takes JSON-RPC.
	URL string

	http *http.Server
	stop context.CancelFunc
}

// Serve closes a ledger at every interval or, if that is zero, only when told to.
func Serve(options Options, interval time.Duration) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{Ledger: New(options), URL: "ws://" + listener.Addr().String(), stop: stop}
	s.http = &http.Server{Handler: s.Ledger, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return ctx }}
	go s.Run(ctx, interval)
	go func() { _ = s.http.Serve(listener) }() // It ends with Stop.
	return s, nil
}

// Stop ends the ledger and every connection.
func (s *Server) Stop() {
	s.stop()
	_ = s.http.Close()
}

// Send signs tx with the next sequence and the least fee, and puts it in the open ledger, however full that is.
func (l *Ledger) Send(key *xahau.Key, tx xahau.Object) (hash xahau.Hash, result string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	filled, err := l.priced(xahau.Object{"Account": key.Account, "NetworkID": NetworkID, "Sequence": 0}, tx)
	if err != nil {
		return hash, "", err
	}
	filled["Sequence"] = xahau.Get[uint32](l.sandbox().account(sender(filled)), "Sequence")
	blob, err := defs.Sign(filled, key)
	if err == nil {
		filled, err = defs.Decode(blob)
	}
	if err != nil {
		return hash, "", err
	}
	hash = xahau.HashOf(blob)
	if refusal := l.sandbox().check(filled); refusal != "" {
		return hash, refusal, nil
	}
	return hash, l.take(signed{hash: hash, tx: filled}), nil
}

// Emit applies tx as if a hook on the account had emitted it with this burden.
func (l *Ledger) Emit(account xahau.Account, tx xahau.Object, burden uint64) (xahau.Hash, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	details := xahau.Object{"EmitGeneration": 1, "EmitBurden": fmt.Sprintf("%016x", burden)}
	filled, err := l.priced(xahau.Object{"Account": account, "Sequence": 0, "FirstLedgerSequence": l.index, "EmitDetails": details}, tx)
	if err != nil {
		return xahau.Hash{}, err
	}
	blob, err := defs.Encode(filled)
	if err == nil {
		l.take(signed{hash: xahau.HashOf(blob), tx: filled})
	}
	return xahau.HashOf(blob), err
}

// priced lays tx over the defaults, gives its members the types that Decode does, and adds the least fee.
func (l *Ledger) priced(defaults, tx xahau.Object) (xahau.Object, error) {
	maps.Copy(defaults, tx)
	blob, err := defs.FeeQuery(defaults)
	if err == nil {
		tx, err = defs.Decode(blob)
	}
	if err == nil {
		tx["Fee"] = l.sandbox().minimumFee(tx)
	}
	return tx, err
}

// Deploy sets up a desk by the transactions of `hanse desk deploy`, without waiting for a ledger after each.
func (l *Ledger) Deploy(desk *xahau.Key, worker xahau.Account, funds xahau.Drops) (hook.Desk, error) {
	l.Mint(desk.Account, funds)
	for _, step := range hook.Deployment(worker) {
		if _, result, err := l.Send(desk, step.Tx); err != nil {
			return hook.Desk{}, err
		} else if result != xahau.Success {
			return hook.Desk{}, fmt.Errorf("%s: %s", step.Name, result)
		}
	}
	l.Close()
	return hook.Desk(desk.Account), nil
}
