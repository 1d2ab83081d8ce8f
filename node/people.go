package node

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	"hanse/ledger/identity"
	"hanse/node/people"
)

func (n *Node) openPeople(context.Context) error {
	settings := n.Settings.Console
	cfg := people.Config{Store: n.store, Node: identity.NodeOf(n.keys.Node), Origin: n.origin, MaxAccounts: settings.MaxAccounts, Monitor: &n.work, Log: n.Log}
	server, from, err := settings.Mail()
	if server != nil {
		cfg.Mailer = &people.Mailer{Server: server, User: settings.SMTPUser, Password: settings.SMTPPassword, From: from}
	}
	if err != nil {
		return err
	}
	n.people = people.New(cfg)
	n.background(n.people.SendNews)
	return nil
}

// localOrigin is the API's address with a name, since no passkey can belong to an IP address.
func (n *Node) localOrigin() string { return strings.Replace(n.URL, "//127.0.0.1:", "//localhost:", 1) }

// origin is where people reach the node, as a browser writes it.
func (n *Node) origin() string {
	site, _ := url.Parse(cmp.Or(n.Settings.Registry.PublicURL, n.localOrigin())) // The settings have been validated.
	usualPort := map[string]string{"http": ":80", "https": ":443"}[site.Scheme]
	return site.Scheme + "://" + strings.TrimSuffix(strings.ToLower(site.Host), usualPort)
}
