package people

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"net/mail"
	"net/url"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/require"
	gomail "github.com/wneessen/go-mail"
)

// relay is one connection to a strict server: it refuses a greeting from localhost, and offers one way to log in.
type relay struct {
	mechanism string
	loggedIn  bool
	received  chan<- string
}

func (r *relay) AuthMechanisms() []string { return []string{r.mechanism} }

func (r *relay) Auth(mechanism string) (sasl.Server, error) {
	switch {
	case mechanism != r.mechanism:
		return nil, smtp.ErrAuthUnknownMechanism
	case mechanism == sasl.Plain:
		return sasl.NewPlainServer(func(_, user, password string) error { return r.logIn(user, password) }), nil
	}
	return &loginExchange{relay: r}, nil
}

func (r *relay) logIn(user, password string) error {
	r.loggedIn = user == "node" && password == "secret"
	return r.Mail("", nil)
}

func (r *relay) Mail(string, *smtp.MailOptions) error {
	if !r.loggedIn {
		return smtp.ErrAuthRequired
	}
	return nil
}

func (r *relay) Data(message io.Reader) error {
	text, err := io.ReadAll(message)
	r.received <- string(text)
	return err
}

func (*relay) Rcpt(string, *smtp.RcptOptions) error { return nil }
func (*relay) Reset()                               {}
func (*relay) Logout() error                        { return nil }

// loginExchange is the server's side of AUTH LOGIN.
type loginExchange struct {
	relay *relay
	user  string
}

func (l *loginExchange) Next(response []byte) (challenge []byte, done bool, err error) {
	switch {
	case response == nil:
		return []byte("Username:"), false, nil
	case l.user == "":
		l.user = string(response)
		return []byte("Password:"), false, nil
	}
	return nil, true, l.relay.logIn(l.user, string(response))
}

func TestMailPassesAStrictRelay(t *testing.T) {
	// This lends its certificate, which is for example.com and 127.0.0.1.
	site := httptest.NewTLSServer(nil)
	site.Close()
	authority := x509.NewCertPool()
	authority.AddCert(site.Certificate())

	for name, c := range map[string]struct {
		scheme, mechanism string
		plain, untrusted  bool
		refusal           string
	}{
		"STARTTLS and LOGIN":     {scheme: "smtp", mechanism: sasl.Login},
		"STARTTLS and PLAIN":     {scheme: "smtp", mechanism: sasl.Plain},
		"TLS and LOGIN":          {scheme: "smtps", mechanism: sasl.Login},
		"no STARTTLS":            {scheme: "smtp", mechanism: sasl.Plain, plain: true, refusal: "STARTTLS"},
		"an unknown certificate": {scheme: "smtp", mechanism: sasl.Plain, untrusted: true, refusal: "certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			received := make(chan string, 1)
			server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
				if conn.Hostname() != "example.org" {
					return nil, errors.New("greet with your domain")
				}
				return &relay{mechanism: c.mechanism, received: received}, nil
			}))
			server.AllowInsecureAuth = c.plain
			if !c.plain {
				server.TLSConfig = &tls.Config{Certificates: site.TLS.Certificates}
			}
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)

			m := &Mailer{User: "node", Password: "secret", From: &mail.Address{Name: "Tasks", Address: "tasks@example.org"}}
			if c.scheme == "smtps" {
				listener = tls.NewListener(listener, server.TLSConfig)
				m.Server = &url.URL{Scheme: c.scheme, Host: listener.Addr().String()}
			} else {
				// Only a server on another machine is asked for STARTTLS.
				m.Server = &url.URL{Scheme: c.scheme, Host: "example.com:587"}
				m.options = append(m.options, gomail.WithDialContextFunc(func(ctx context.Context, _, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
				}))
			}
			if !c.untrusted {
				m.options = append(m.options, gomail.WithTLSConfig(&tls.Config{RootCAs: authority, ServerName: m.Server.Hostname()}))
			}
			go func() { _ = server.Serve(listener) }()
			defer server.Close()

			err = m.Send(t.Context(), "ann@example.org", "Sign in", "Follow the link.")
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				require.Empty(t, received)
				return
			}
			require.NoError(t, err)
			require.Regexp(t, `(?s)To: <ann@example.org>.*Follow the link\.`, <-received)
		})
	}
}
