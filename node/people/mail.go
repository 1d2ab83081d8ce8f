package people

import (
	"context"
	"crypto/rand"
	"errors"
	"net/mail"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"
)

const mailTimeout = 20 * time.Second

// Mailer sends through one SMTP server.
type Mailer struct {
	// Server is smtp://host:port, which must offer STARTTLS unless it is on this machine, or smtps://host:port.
	Server         *url.URL
	User, Password string
	From           *mail.Address

	// options let a test supply its own dialer and certificate authority.
	options []gomail.Option
}

// Send returns once the server has taken the message.
func (m *Mailer) Send(ctx context.Context, to, subject, text string) error {
	message := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	message.FromMailAddress(m.From)
	message.ToMailAddress(&mail.Address{Address: to})
	message.Subject(subject)
	message.SetMessageIDWithValue(rand.Text() + "@" + m.domain())
	message.SetGenHeader("Auto-Submitted", "auto-generated")
	message.SetBodyString(gomail.TypeTextPlain, text)

	client, err := m.client()
	if err != nil {
		return err
	}
	err = client.DialAndSendWithContext(ctx, message)
	if message.IsDelivered() {
		return nil // A failure to say goodbye must not send it twice.
	}
	return err
}

// domain is the sender's. Relays look for it in the greeting, and refuse "localhost".
func (m *Mailer) domain() string { return m.From.Address[strings.LastIndex(m.From.Address, "@")+1:] }

func (m *Mailer) client() (*gomail.Client, error) {
	port, err := strconv.Atoi(m.Server.Port())
	if err != nil {
		return nil, err
	}
	host := m.Server.Hostname()
	options := []gomail.Option{gomail.WithPort(port), gomail.WithHELO(m.domain()), gomail.WithTimeout(mailTimeout)}
	ip, _ := netip.ParseAddr(host) // A name gives an address that is not loopback.
	switch {
	case m.Server.Scheme == "smtps":
		options = append(options, gomail.WithSSL())
	case host == "localhost" || ip.IsLoopback():
		options = append(options, gomail.WithTLSPolicy(gomail.NoTLS))
	default:
		options = append(options, gomail.WithTLSPolicy(gomail.TLSMandatory))
	}
	if m.User != "" {
		options = append(options, gomail.WithUsername(m.User), gomail.WithPassword(m.Password),
			gomail.WithOpportunisticSMTPAuth(gomail.SMTPAuthPlain, gomail.SMTPAuthLogin))
	}
	return gomail.NewClient(host, append(options, m.options...)...)
}

// refusedMessage reports whether the server was reached, and refused this one message.
func refusedMessage(err error) bool {
	refusal, ok := errors.AsType[*gomail.SendError](err)
	return ok && refusal.ErrorCode() != 0
}
