package config

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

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
