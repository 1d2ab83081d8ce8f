package dht

import (
	"bytes"
	"context"
	"errors"

	kad "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/encoding/protodelim"
)

// newKad starts kad-dht, which keeps the network connected and finds peers by id. It stores nothing.
func (d *Directory) newKad(prefix protocol.ID, more []kad.Option) (*kad.IpfsDHT, error) {
	options := []kad.Option{
		kad.ProtocolPrefix(prefix),
		kad.Mode(map[Mode]kad.ModeOpt{Automatic: kad.ModeAutoServer, Server: kad.ModeServer, Client: kad.ModeClient}[d.config.Mode]),
		kad.BootstrapPeers(),
		kad.DisableProviders(),
		kad.DisableValues(),
		kad.WithCustomMessageSender(func(_ host.Host, names []protocol.ID) pb.MessageSenderWithDisconnect {
			return kadSender{d, names[0]}
		}),
	}
	return kad.New(d.host, append(options, more...)...)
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
