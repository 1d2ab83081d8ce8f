package config

import (
	"errors"
	"net/mail"
	"net/url"
)

// Console is the accounts of people who post work through the web console.
type Console struct {
	MaxAccounts  int    `toml:"max_accounts" comment:"How many accounts the node takes in all. 0 closes sign-up."`
	SMTP         string `toml:"smtp" comment:"The mail server, as \"smtp://host:587\" (STARTTLS) or \"smtps://host:465\". Without one, sign-in links go to the log."`
	SMTPUser     string `toml:"smtp_user"`
	SMTPPassword string `toml:"smtp_password"`
	MailFrom     string `toml:"mail_from" comment:"The sender, such as \"Example tasks <tasks@example.org>\"."`
}

var defaultConsole = Console{MaxAccounts: 10_000}

// Mail returns the server and the sender, which are nil where there is no server.
func (c Console) Mail() (*url.URL, *mail.Address, error) {
	if c.SMTP == "" {
		return nil, nil, nil
	}
	server, err := url.Parse(c.SMTP)
	if err != nil || server.Scheme != "smtp" && server.Scheme != "smtps" || server.Hostname() == "" || server.Port() == "" || server.User != nil {
		return nil, nil, errors.New("is smtp://host:port or smtps://host:port; credentials go in console.smtp_user and console.smtp_password")
	}
	from, err := mail.ParseAddress(c.MailFrom)
	if err != nil {
		return nil, nil, errors.New("needs an e-mail address in console.mail_from")
	}
	return server, from, nil
}

func (c Console) validate(check func(setting string, err error)) {
	_, _, err := c.Mail()
	check("console.smtp", err)
	if c.MaxAccounts < 0 {
		check("console.max_accounts", errors.New("must not be negative"))
	}
}
