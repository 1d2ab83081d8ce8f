//go:build netns && linux

package main

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/config"
)

const insideNamespace = "TEST_INSIDE_NAMESPACE"

// internet is a network of namespaces with no way out. libp2p tests reachability only at public
// addresses, so these look public.
type internet struct {
	t     *testing.T
	terms network.Chain
	local network.Chain
	// closed is set before the first node starts, and admin by it.
	closed  bool
	admin   *farNode
	founded *network.Network
	links   atomic.Int32
}

// isolated runs the test again in a network namespace of its own, and there returns the internet.
func isolated(t *testing.T) (*internet, bool) {
	if os.Getenv(insideNamespace) == "" {
		t.Parallel()
		again := exec.Command(program(t), "-test.run", "^"+t.Name()+"$", "-test.v", "-test.timeout", "12m")
		again.Env = append(os.Environ(), actAsHanse+"=", insideNamespace+"=1")
		again.Stdout, again.Stderr = t.Output(), t.Output()
		again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
		require.NoError(t, again.Run(), "these tests need root, ip, nsenter and nft")
		return nil, false
	}
	in := &internet{t: t}
	in.own().sh("ip link set lo up; for b in world island; do ip link add $b type bridge; ip link set $b up; done; ip addr add 11.0.0.1/16 dev world")
	chain, err := devchain.Start(devchain.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	rpc, err := url.Parse(chain.Terms().RPC)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "11.0.0.1:8545")
	require.NoError(t, err)
	go http.Serve(listener, httputil.NewSingleHostReverseProxy(rpc)) //nolint:errcheck // It ends with the process.
	in.local, in.terms = chain.Terms(), chain.Terms()
	in.terms.RPC = "http://11.0.0.1:8545"
	return in, true
}

// machine is a namespace, held open by a process.
type machine struct {
	*internet
	pid int
	// port is its link's end on the internet's bridge.
	port string
}

func (in *internet) own() machine { return machine{internet: in, pid: os.Getpid()} }

func (m machine) command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"-t", strconv.Itoa(m.pid), "-n"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (m machine) sh(format string, args ...any) string {
	m.t.Helper()
	output, err := m.command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput()
	require.NoError(m.t, err, string(output))
	return strings.TrimSpace(string(output))
}

// plug makes a machine, with a link to one of m's bridges.
func (m machine) plug(bridge, address string) machine {
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	require.NoError(m.t, holder.Start())
	m.t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	made := machine{m.internet, holder.Process.Pid, fmt.Sprint("port", m.links.Add(1))}
	m.sh("ip link add %s type veth peer name eth0 netns %d; ip link set %[1]s master %[3]s up", made.port, made.pid, bridge)
	made.sh("ip link set lo up; ip addr add %s dev eth0; ip link set eth0 up", address)
	return made
}

// server is a machine with a public address, in a range of its own.
func (in *internet) server() machine {
	return in.own().plug("world", fmt.Sprintf("11.0.%d.1/16", in.links.Load()+1))
}

// behindNAT is a machine behind a router of its own, which lets nothing in unasked. With "fully-random"
// the router gives each connection another port, so that no hole can be punched.
func (in *internet) behindNAT(ports string) machine {
	router := in.server()
	router.sh(`ip link add lan type bridge; ip addr add 192.168.1.1/24 dev lan; ip link set lan up
		echo 1 > /proc/sys/net/ipv4/ip_forward
		nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out oifname eth0 masquerade %s'
		nft 'add table ip filter; add chain ip filter in { type filter hook input priority 0; }; add rule ip filter in iifname eth0 drop'`, ports)
	inside := router.plug("lan", "192.168.1.2/24")
	inside.sh("ip route add default via 192.168.1.1")
	return inside
}

func (m machine) sentBytes() int {
	fields := strings.Fields(m.sh("grep eth0: /proc/net/dev"))
	sent, err := strconv.Atoi(fields[9])
	require.NoError(m.t, err)
	return sent
}

// farNode is a node process on a machine.
type farNode struct {
	machine
	dir     string
	keys    config.Keys
	process *exec.Cmd
}

// start runs a funded node with default settings. The first one founds the network.
func (m machine) start() *farNode {
	t := m.t
	n := &farNode{machine: m, dir: t.TempDir()}
	folder := config.Folder(n.dir)
	settings, err := folder.Config()
	require.NoError(t, err)
	n.keys, err = folder.Keys()
	require.NoError(t, err)
	require.NoError(t, devchain.Fund(t.Context(), m.local, devnet.Grants(n.keys, devnet.Funds)...))
	if m.founded == nil {
		address := strings.Fields(m.sh("hostname -I"))[0]
		public, _, err := publicAddresses([]string{address}, settings)
		require.NoError(t, err)
		m.founded, err = node.Found(folder, settings.P2P, network.Terms{Name: "far", WorkBits: 4, Payment: &m.terms, Bootstrap: public, Closed: m.closed})
		require.NoError(t, err)
		m.admin = n
	} else if m.closed {
		m.admin.must("network", "admit", identity.NodeOf(n.keys.Node).String())
	}
	n.run()
	t.Cleanup(func() {
		n.kill()
		if log, _ := os.ReadFile(filepath.Join(n.dir, "log")); t.Failed() {
			t.Logf("%s:\n%s", m.port, log[max(0, len(log)-3000):])
		}
	})
	return n
}

func (n *farNode) run() {
	log, err := os.OpenFile(filepath.Join(n.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(n.t, err)
	defer log.Close()
	n.process = n.command(program(n.t), "run", "--dir", n.dir, "--join", n.founded.Ticket().String())
	n.process.Stderr = log
	require.NoError(n.t, n.process.Start())
	n.await("the node to start", func() bool { return n.hanse("status").status == 0 })
}

func (n *farNode) kill() { _, _ = n.process.Process.Kill(), n.process.Wait() }

func (n *farNode) hanse(args ...string) outcome {
	var stdout, stderr bytes.Buffer
	cmd := n.command(append(append([]string{program(n.t)}, args...), "--dir", n.dir)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run() // The status says.
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (n *farNode) must(args ...string) string {
	n.t.Helper()
	got := n.hanse(args...)
	require.Zero(n.t, got.status, "hanse %v: %s%s", args, got.stdout, got.stderr)
	return got.stdout
}

func (n *farNode) status() (status native.Status) {
	require.NoError(n.t, json.Unmarshal([]byte(n.must("status", "--json")), &status))
	return status
}

func (n *farNode) sell(offer nodetest.Offer, command string) {
	file := filepath.Join(n.t.TempDir(), "agent.json")
	require.NoError(n.t, os.WriteFile(file, []byte(offer.Manifest(n.keys.WalletAddress())), 0o600))
	n.must("publish", file, "--exec", command)
}

// await is patient, because real timers find NATs and dead connections.
func (in *internet) await(what string, holds func() bool) {
	in.t.Helper()
	started := time.Now()
	for ; !holds(); time.Sleep(500 * time.Millisecond) {
		require.Less(in.t, time.Since(started), 4*time.Minute, "still waiting for %s", what)
	}
	if waited := time.Since(started); waited > 3*time.Second {
		in.t.Logf("waited %s for %s", waited.Round(time.Second), what)
	}
}
