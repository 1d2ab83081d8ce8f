package people

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"net/netip"
	"net/smtp"
	"net/url"
	"strings"
	"time"
)

const mailTimeout = 20 * time.Second

// Mailer sends through one SMTP server.
type Mailer struct {
	// Server is smtp://host:port, which must offer STARTTLS unless it is on this machine, or smtps://host:port.
	Server         *url.URL
	User, Password string
	From           *mail.Address
}

// Send returns once the server has taken the message.
func (m *Mailer) Send(ctx context.Context, to, subject, text string) error {
	ctx, cancel := context.WithTimeout(ctx, mailTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.Server.Host)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	client, err := m.greet(conn)
	if err == nil {
		err = client.Mail(m.From.Address)
	}
	if err == nil {
		err = client.Rcpt(to)
	}
	if err != nil {
		return err
	}
	body, err := client.Data()
	if err != nil {
		return err
	}
	if _, err := body.Write(m.compose(to, subject, text)); err != nil {
		return err
	}
	if err := body.Close(); err != nil {
		return err
	}
	_ = client.Quit() // The message is sent either way.
	return nil
}

func (m *Mailer) greet(conn net.Conn) (*smtp.Client, error) {
	host := m.Server.Hostname()
	secure := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if m.Server.Scheme == "smtps" {
		conn = tls.Client(conn, secure)
	}
	client, err := smtp.NewClient(conn, host)
	if ip, _ := netip.ParseAddr(host); err == nil && m.Server.Scheme == "smtp" && host != "localhost" && !ip.IsLoopback() {
		err = client.StartTLS(secure)
	}
	if err == nil && m.User != "" {
		err = client.Auth(smtp.PlainAuth("", m.User, m.Password, host))
	}
	return client, err
}

func (m *Mailer) compose(to, subject, text string) []byte {
	var message bytes.Buffer
	fmt.Fprintf(&message, "From: %s\r\nTo: <%s>\r\nSubject: %s\r\nDate: %s\r\nMessage-ID: <%s%s>\r\n", m.From, to, mime.QEncoding.Encode("utf-8", subject),
		time.Now().Format(time.RFC1123Z), rand.Text(), m.From.Address[strings.LastIndex(m.From.Address, "@"):])
	message.WriteString("Auto-Submitted: auto-generated\r\nMIME-Version: 1.0\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n")
	// A buffer takes every write.
	encoded := quotedprintable.NewWriter(&message)
	_, _ = io.WriteString(encoded, text)
	_ = encoded.Close()
	return message.Bytes()
}
