package config

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/multiformats/go-multiaddr"

	"hanse/internal/textfile"
)

// listenSetting finds p2p.listen, the only setting of that name that is a list.
var listenSetting = regexp.MustCompile(`(?m)^([ \t]*(?:p2p\.)?listen[ \t]*=[ \t]*)\[[^\]]*\]`)

// ListenOn returns the settings with peers listened for at a public host's port too. It leaves them as they are
// where p2p.announce is set, which is how an operator says that the port is forwarded.
func (c Config) ListenOn(host, port string) (Config, error) {
	listen, err := Multiaddrs(c.P2P.Listen)
	listening := slices.ContainsFunc(listen, func(address multiaddr.Multiaddr) bool { return Port(address) == port })
	if err != nil || listening || len(c.P2P.Announce) > 0 {
		return c, err
	}
	everywhere := "0.0.0.0"
	if strings.Contains(host, ":") {
		everywhere = "::"
	}
	_, apiPort, _ := net.SplitHostPort(c.API.Listen)
	if port == apiPort || !isFree(net.JoinHostPort(everywhere, port)) {
		return c, fmt.Errorf("this node cannot listen on port %s; choose another, or if that port is forwarded to the one in p2p.listen, set p2p.announce in config.toml", port)
	}
	fixed := slices.DeleteFunc(slices.Clone(c.P2P.Listen), func(address string) bool { return Port(multiaddr.StringCast(address)) == "0" })
	c.P2P.Listen = append(PeerAddresses(everywhere, port), fixed...)
	return c, nil
}

// SetListen rewrites p2p.listen in config.toml, and keeps the rest of the file as its operator wrote it.
func (f Folder) SetListen(addresses []string) error {
	list := `["` + strings.Join(addresses, `", "`) + `"]`
	if os.Getenv("HANSE_P2P_LISTEN") != "" {
		return fmt.Errorf("HANSE_P2P_LISTEN names other ports; set it to %s", strings.Join(addresses, ","))
	}
	text, err := textfile.Read(f.ConfigPath(), maxConfigBytes)
	if err != nil {
		return err
	}
	if !listenSetting.Match(text) {
		return fmt.Errorf("set p2p.listen in %s to %s", f.ConfigPath(), list)
	}
	return textfile.Write(f.ConfigPath(), listenSetting.ReplaceAll(text, []byte("${1}"+list)))
}

// marks holds a UDP socket at each API address that this process has handed out. The API is on TCP, so
// the mark only keeps other nodes, of any process, off the ports of one that is down or has yet to start.
var marks sync.Map

// OnFreePorts returns the default settings with peers on the given IP address and the API on loopback.
func OnFreePorts(ip string) (Config, error) {
	c := Default()
	// Systems hand out ports from 32768 up, so one below stays free while the node is down.
	const lowest, count = 10000, 22000
	for range 100 {
		port := lowest + 2*rand.IntN(count/2)
		peers, api := strconv.Itoa(port), net.JoinHostPort("127.0.0.1", strconv.Itoa(port+1))
		if isFree(net.JoinHostPort(ip, peers)) && isFree(api) && mark(api) {
			c.P2P.Listen, c.API.Listen = PeerAddresses(ip, peers), api
			return c, nil
		}
	}
	return c, errors.New("cannot find a free port to listen on")
}

func mark(address string) bool {
	socket, err := net.ListenPacket("udp", address)
	if err == nil {
		marks.Store(address, socket)
	}
	return err == nil
}

func isFree(address string) bool {
	stream, err := net.Listen("tcp", address)
	if err != nil {
		return false
	}
	defer stream.Close()
	packets, err := net.ListenPacket("udp", address)
	return err == nil && packets.Close() == nil
}
