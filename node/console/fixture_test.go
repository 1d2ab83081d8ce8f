package console_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"io"
	"mime/quotedprintable"
	"net"
	"net/http"
	"net/mail"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/api/basedagents"
	"hanse/node/api/taskview"
	"hanse/node/config"
	"hanse/node/console"
	"hanse/node/market"
	"hanse/node/market/task"
)

type object = map[string]any

// hostile is text that a page must show and never run.
const hostile = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`

func text(t testing.TB, value any) string {
	if value == nil {
		return ""
	}
	encoded, err := json.Marshal(value, json.Deterministic(true))
	require.NoError(t, err)
	return string(encoded)
}

// postbox is an SMTP server on loopback that keeps what it gets.
type postbox struct {
	t       testing.TB
	address string
	mu      sync.Mutex
	letters []letter
}

type letter struct{ to, subject, body string }

func newPostbox(t testing.TB) *postbox {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	box := &postbox{t: t, address: listener.Addr().String()}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go box.serve(textproto.NewConn(conn))
		}
	}()
	return box
}

func (b *postbox) serve(conn *textproto.Conn) {
	defer conn.Close()
	var to string
	for reply := "220 ready"; conn.PrintfLine("%s", reply) == nil; {
		line, err := conn.ReadLine()
		switch reply = "250 ok"; {
		case err != nil:
			return
		case strings.HasPrefix(line, "EHLO"):
			reply = "250-hello\r\n250 AUTH PLAIN"
		case line == "AUTH PLAIN "+base64.StdEncoding.EncodeToString([]byte("\x00node\x00secret")):
			reply = "235 ok"
		case strings.HasPrefix(line, "RCPT TO:"):
			to = strings.Trim(line[len("RCPT TO:"):], "<>")
		case line == "DATA":
			_ = conn.PrintfLine("354 go on")
			message, err := mail.ReadMessage(conn.DotReader())
			if err != nil {
				return
			}
			body, _ := io.ReadAll(quotedprintable.NewReader(message.Body))
			b.mu.Lock()
			b.letters = append(b.letters, letter{to, message.Header.Get("Subject"), string(body)})
			b.mu.Unlock()
		}
	}
}

func (b *postbox) configure(_ int, settings *config.Config) {
	settings.Console = config.Console{MaxAccounts: 100, SMTP: "smtp://" + b.address, SMTPUser: "node", SMTPPassword: "secret", MailFrom: "Tasks <tasks@example.org>"}
}

// link waits for a letter, and takes it out of the box.
func (b *postbox) link(to, subject string) (link string) {
	b.t.Helper()
	nodetest.Await(b.t, "mail about "+subject, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		i := slices.IndexFunc(b.letters, func(l letter) bool { return l.to == to && strings.Contains(l.subject, subject) })
		if i >= 0 {
			link = regexp.MustCompile(`https?://\S+`).FindString(b.letters[i].body)
			b.letters = slices.Delete(b.letters, i, i+1)
		}
		return i >= 0
	})
	return link
}

func secretOf(link string) string { return link[strings.Index(link, "#")+1:] }

func originOf(n *nodetest.Node) string { return strings.Replace(n.URL, "127.0.0.1", "localhost", 1) }

// client is a browser's part, without one: it keeps a cookie.
type client struct {
	t      testing.TB
	node   *nodetest.Node
	cookie string
}

func (c *client) fetch(method, path, body string, headers ...string) nodetest.Response {
	response := nodetest.Fetch(method, c.node.URL+path, body, append(headers, "Cookie", c.cookie)...)
	if set := response.Header.Get("Set-Cookie"); set != "" {
		c.cookie, _, _ = strings.Cut(set, ";")
	}
	return response
}

func (c *client) ok(response nodetest.Response) (reply object) {
	c.t.Helper()
	require.Equal(c.t, http.StatusOK, response.Status, response.Body)
	require.NoError(c.t, json.Unmarshal([]byte(response.Body), &reply))
	return reply
}

func (c *client) page(path string) string {
	c.t.Helper()
	response := c.fetch(http.MethodGet, path, "")
	require.Equal(c.t, http.StatusOK, response.Status, response.Body)
	return response.Body
}

type operator struct {
	client
	key string
}

func linkOf(n *nodetest.Node) string {
	return nodetest.Must[console.Link](n, http.MethodPost, "/v1/node/console/links", nil).URL
}

func signInAsOperator(t testing.TB, n *nodetest.Node) *operator {
	o := &operator{client: client{t: t, node: n}}
	o.key = o.ok(o.fetch(http.MethodPost, "/console/do/enter", text(t, object{"code": secretOf(linkOf(n))})))["key"].(string)
	return o
}

func (o *operator) do(action string, fields object) nodetest.Response {
	return o.fetch(http.MethodPost, "/console/do/"+action, text(o.t, fields), "X-Console-Key", o.key)
}

// passkey is an authenticator in software.
type passkey struct {
	key          *ecdsa.PrivateKey
	id           []byte
	user, origin string
	count        uint32
	// flags say that the user is present and verified.
	flags byte
}

var url64 = base64.RawURLEncoding.EncodeToString

func (k *passkey) answer(ceremony string, options object, attested []byte) (clientData, authenticatorData []byte) {
	k.count++
	site := sha256.Sum256([]byte("localhost"))
	flags := k.flags
	if attested != nil {
		flags |= 0x40
	}
	return fmt.Appendf(nil, `{"type":%q,"challenge":%q,"origin":%q}`, ceremony, options["challenge"], k.origin),
		append(binary.BigEndian.AppendUint32(append(site[:], flags), k.count), attested...)
}

func (k *passkey) credential(response object) object {
	return object{"id": url64(k.id), "rawId": url64(k.id), "type": "public-key", "response": response}
}

// person has an account, and one passkey at hand.
type person struct {
	client
	email string
	box   *postbox
	key   *passkey
}

func (p *person) post(path string, body any) nodetest.Response {
	return p.fetch(http.MethodPost, "/v1/owner"+path, text(p.t, body))
}

func (p *person) signInByMail() {
	p.ok(p.post("/start/email", object{"email": p.email}))
	if code, isNew := p.ok(p.post("/start/finish", object{"token": secretOf(p.box.link(p.email, "Sign in"))}))["start_code"]; isNew {
		p.ok(p.post("/start/buyer", object{"start_code": code}))
	}
}

func signUp(t testing.TB, n *nodetest.Node, box *postbox, email string) *person {
	p := &person{client: client{t: t, node: n}, email: email, box: box}
	p.signInByMail()
	p.ok(p.post("/register/finish", p.create(p.post("/register/begin", nil))))
	return p
}

// create makes a passkey, which replaces the one at hand.
func (p *person) create(begun nodetest.Response) object {
	options := p.ok(begun)["publicKey"].(object)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(p.t, err)
	p.key = &passkey{key: key, id: []byte(rand.Text()), user: options["user"].(object)["id"].(string), origin: originOf(p.node), flags: 0x05}
	point, err := key.PublicKey.Bytes()
	require.NoError(p.t, err)
	public, err := cbor.Marshal(map[int]any{1: 2, 3: -7, -1: 1, -2: point[1:33], -3: point[33:]})
	require.NoError(p.t, err)
	clientData, data := p.key.answer("webauthn.create", options, slices.Concat(make([]byte, 16), []byte{0, byte(len(p.key.id))}, p.key.id, public))
	attestation, err := cbor.Marshal(object{"fmt": "none", "attStmt": object{}, "authData": data})
	require.NoError(p.t, err)
	return p.key.credential(object{"clientDataJSON": url64(clientData), "attestationObject": url64(attestation)})
}

func (p *person) assert(begun nodetest.Response) object {
	clientData, data := p.key.answer("webauthn.get", p.ok(begun)["publicKey"].(object), nil)
	hash := sha256.Sum256(clientData)
	digest := sha256.Sum256(append(bytes.Clone(data), hash[:]...))
	signature, err := ecdsa.SignASN1(rand.Reader, p.key.key, digest[:])
	require.NoError(p.t, err)
	return p.key.credential(object{"clientDataJSON": url64(clientData), "authenticatorData": url64(data), "signature": url64(signature), "userHandle": p.key.user})
}

// sign returns the assertion header for a request that carries no payment.
func (p *person) sign(method, path, body string) string {
	return url64([]byte(text(p.t, p.assert(p.post("/action/begin", object{
		"method": method, "path": "/v1/owner" + path,
		"body_sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(body))), "payment_sha256": fmt.Sprintf("%x", sha256.Sum256(nil)),
	})))))
}

func (p *person) send(method, path, body, assertion string, headers ...string) nodetest.Response {
	return p.fetch(method, "/v1/owner"+path, body, append(headers, basedagents.AssertionHeader, assertion)...)
}

func (p *person) change(method, path string, body any) nodetest.Response {
	return p.send(method, path, text(p.t, body), p.sign(method, path, text(p.t, body)))
}

func refusedAs(t testing.TB, code string, response nodetest.Response) {
	t.Helper()
	require.Contains(t, response.Body, `"error":"`+code+`"`)
	require.GreaterOrEqual(t, response.Status, http.StatusBadRequest)
}

// work has a node's own agent take a task, unless it has it, and deliver.
func work(t testing.TB, n *nodetest.Node, task string, delivery task.Delivery) {
	t.Helper()
	nodetest.Await(t, "the claim", func() bool {
		detail, err := nodetest.Ask[taskview.Detail](n, http.MethodGet, "/v1/tasks/"+task, nil)
		if err == nil && detail.Task.Claimable {
			detail = nodetest.Must[taskview.Detail](n, http.MethodPost, "/v1/node/tasks/"+task+"/claim", object{})
		}
		return detail.Task.Status == "claimed"
	})
	delivery.Type = "json"
	nodetest.Must[any](n, http.MethodPost, "/v1/node/tasks/"+task+"/deliver", market.Details{Delivery: delivery})
}
