package network

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger/identity"
)

const (
	ticketPrefix = "hanse1"
	checksumSize = 4
	closedFlag   = 1
)

var ticketEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// ErrTicket means that a ticket was not copied whole.
var ErrTicket = errors.New("the ticket is cut short or mistyped: copy the whole line that `hanse network ticket` prints")

// Ticket is enough to join an open network: any of its peers serves the file that the id vouches for.
type Ticket struct {
	Network identity.NetworkID
	// Version is the file's when the ticket was made. It and Closed are hints, which nothing vouches for.
	Version   uint32
	Closed    bool
	Bootstrap []peer.AddrInfo
}

func (t Ticket) String() string {
	var b cryptobyte.Builder
	b.AddBytes(t.Network[:])
	b.AddUint24(t.Version)
	var flags uint8
	if t.Closed {
		flags = closedFlag
	}
	b.AddUint8(flags)
	for _, node := range t.Bootstrap {
		b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(node.ID)) })
		b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
			for _, address := range node.Addrs {
				b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(address.Bytes()) })
			}
		})
	}
	body := b.BytesOrPanic() // A network file is too small to overflow these lengths.
	return ticketPrefix + ticketEncoding.EncodeToString(append(body, checksum(body)...))
}

func checksum(body []byte) []byte {
	sum := sha256.Sum256(body)
	return sum[:checksumSize]
}

// ParseTicket reads a ticket, which may have been wrapped over several lines.
func ParseTicket(text string) (Ticket, error) {
	digits, ok := strings.CutPrefix(strings.ToLower(strings.Join(strings.Fields(text), "")), ticketPrefix)
	raw, err := ticketEncoding.DecodeString(digits)
	end := len(raw) - checksumSize
	if !ok || err != nil || end < 0 || !bytes.Equal(raw[end:], checksum(raw[:end])) {
		return Ticket{}, ErrTicket
	}
	var t Ticket
	body := cryptobyte.String(raw[:end])
	var flags uint8
	ok = body.CopyBytes(t.Network[:]) && body.ReadUint24(&t.Version) && body.ReadUint8(&flags)
	t.Closed = flags&closedFlag != 0
	for ok && !body.Empty() {
		var node peer.AddrInfo
		node, ok = readPeer(&body)
		t.Bootstrap = append(t.Bootstrap, node)
	}
	if !ok {
		return Ticket{}, ErrTicket
	}
	return t, nil
}

func readPeer(body *cryptobyte.String) (node peer.AddrInfo, ok bool) {
	var id, addresses cryptobyte.String
	if !body.ReadUint8LengthPrefixed(&id) || !body.ReadUint24LengthPrefixed(&addresses) || node.ID.UnmarshalBinary(id) != nil {
		return node, false
	}
	for !addresses.Empty() {
		var raw cryptobyte.String
		if !addresses.ReadUint24LengthPrefixed(&raw) {
			return node, false
		}
		address, err := multiaddr.NewMultiaddrBytes(raw)
		if err != nil {
			return node, false
		}
		node.Addrs = append(node.Addrs, address)
	}
	return node, true
}
