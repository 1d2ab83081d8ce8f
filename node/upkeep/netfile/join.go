package netfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/ledger/network"
)

const joinTimeout = 20 * time.Second

// Load returns the folder's signed file. A ticket, which may be empty, first fetches it for a new node,
// and a later version for a node that has been away so long that none of its peers is left.
func Load(ctx context.Context, cfg Config, ticketText string, own []peer.AddrInfo) (*network.Network, error) {
	held, err := cfg.Folder.SignedNetwork()
	if ticketText == "" || (err != nil && !fault.Is(err, "no_network")) {
		return held, err
	}
	ticket, err := network.ParseTicket(ticketText)
	switch {
	case err != nil:
		return nil, fault.New("bad_ticket", "%v", err)
	case held != nil && held.ID != ticket.Network:
		return nil, fault.New("has_network", "the node in %s belongs to the network %q, and the ticket is for another; use another --dir", cfg.Folder, held.Name)
	case held != nil && held.Head().Version >= ticket.Version:
		return held, nil
	}
	file, err := fetch(ctx, cfg, ticket, slices.Concat(own, ticket.Bootstrap))
	if held == nil {
		if err != nil {
			return nil, err
		}
		return file, cfg.Folder.JoinNetwork(file)
	}
	if err == nil {
		file, err = cfg.merge(held, file.Bytes())
	}
	if err != nil {
		cfg.Log.Warn("the ticket is newer than this node's network file, but brought no later one", "error", err)
		return held, nil
	}
	return file, cfg.Folder.ReplaceNetwork(held, file)
}

// fetch asks all the peers, and takes the first file that the ticket's id vouches for.
func fetch(ctx context.Context, cfg Config, ticket network.Ticket, peers []peer.AddrInfo) (_ *network.Network, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	type answer struct {
		file    *network.Network
		reached bool
		err     error
	}
	answers := make(chan answer, len(peers))
	for _, info := range peers {
		go func() {
			var got answer
			if got.err = p2p.Connect(ctx, cfg.Host, info); got.err == nil {
				got.reached = true
				got.file, got.err = fetchFrom(ctx, cfg, info.ID, ticket)
			}
			answers <- got
		}()
	}
	reached := false
	for range peers {
		got := <-answers
		if got.err == nil {
			return got.file, nil
		}
		reached, err = reached || got.reached, errors.Join(err, got.err)
	}
	admit := fmt.Sprintf("Have an admin run `hanse network admit %s`, then start this node again", cfg.Host.ID())
	if ticket.Closed && reached {
		return nil, fault.New("not_admitted", "the network is closed, and has not admitted this node. %s", admit)
	}
	if ticket.Closed {
		err = fmt.Errorf("%w\nThe network is closed, too. %s", err, admit)
	}
	return nil, fault.New("network_unreachable",
		"none of the ticket's nodes answered. Check that one is running and its port is open, or set p2p.bootstrap to another member's address: %v", err)
}

func fetchFrom(ctx context.Context, cfg Config, id peer.ID, ticket network.Ticket) (file *network.Network, err error) {
	var raw []byte
	newcomer := exchange{bulk: newBulkLimiter(), take: func(sent []byte) *network.Network {
		raw = sent
		return nil
	}}
	if _, err := newcomer.open(ctx, cfg.Host, id, ticket.Network); err != nil {
		return nil, err
	}
	if file, err = network.Parse(raw); err == nil && file.ID != ticket.Network {
		return nil, fmt.Errorf("%s: %w", id, network.ErrOtherNetwork)
	}
	return file, err
}
