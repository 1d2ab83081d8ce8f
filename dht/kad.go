package dht

import (
	"bytes"
	"context"
	"errors"
	"time"

	kad "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/encoding/protodelim"
)

// kadRefreshEvery is long, since a refresh dials hundreds of peers in a large network.
const kadRefreshEvery = 24 * time.Hour

// newKad starts kad-dht, which keeps the network connected and finds peers by id. It stores nothing.
func (d *Directory) newKad(prefix protocol.ID, more []kad.Option) (*kad.IpfsDHT, error) {
	options := []kad.Option{
		kad.ProtocolPrefix(prefix),
		kad.Mode(map[Mode]kad.ModeOpt{Automatic: kad.ModeAutoServer, Server: kad.ModeServer, Client: kad.ModeClient}[d.config.Mode]),
		kad.BootstrapPeers(),
		kad.RoutingTableRefreshPeriod(kadRefreshEvery),
		kad.DisableProviders(),
		kad.DisableValues(),
		kad.WithCustomMessageSender(func(_ host.Host, names []protocol.ID) pb.MessageSenderWithDisconnect {
			return kadSender{d, names[0]}
		}),
	}
	return kad.New(d.host, append(options, more...)...)
}

// tendKad keeps kad-dht's table in step with the contacts between its refreshes. The host forgets the addresses of a
// peer soon after their connection closes, and kad-dht neither dials nor names a peer without them.
func (d *Directory) tendKad() {
	now, table := time.Now(), d.kad.RoutingTable()
	for _, id := range table.ListPeers() {
		switch c := d.contacts.lookup(peer.AddrInfo{ID: id}, now); {
		case c.good(now):
			d.host.Peerstore().AddAddrs(id, c.Addrs, 2*visitEvery)
		case !d.connected(id):
			table.RemovePeer(id)
		}
	}
}

// kadSender carries kad-dht's requests, because kad-dht's own address filter is not told who named
// an address.
type kadSender struct {
	directory *Directory
	protocol  protocol.ID
}

func (s kadSender) SendRequest(ctx context.Context, to peer.ID, req *pb.Message) (*pb.Message, error) {
	var message bytes.Buffer
	if _, err := protodelim.MarshalTo(&message, req); err != nil {
		return nil, err
	}
	raw, conn, err := s.directory.exchange(ctx, to, s.protocol, message.Bytes())
	if err != nil {
		return nil, err
	}
	return decodeKadReply(raw, sourceOf(conn).scope)
}

func decodeKadReply(raw []byte, from scope) (*pb.Message, error) {
	var heard pb.Message
	if err := (protodelim.UnmarshalOptions{MaxSize: maxMessage / 16}).UnmarshalFrom(bytes.NewReader(raw), &heard); err != nil {
		return nil, err
	}
	kept := &pb.Message{Type: heard.Type, Key: heard.Key}
	for _, p := range heard.CloserPeers {
		closer := &pb.Message_Peer{Id: p.Id}
		for _, addr := range from.filter(p.Addresses()) {
			closer.Addrs = append(closer.Addrs, addr.Bytes())
		}
		kept.CloserPeers = append(kept.CloserPeers, closer)
	}
	return kept, nil
}

// SendMessage would carry provider records only.
func (kadSender) SendMessage(context.Context, peer.ID, *pb.Message) error {
	return errors.ErrUnsupported
}

func (kadSender) OnDisconnect(context.Context, peer.ID) {}
