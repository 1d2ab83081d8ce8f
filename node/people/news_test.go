package people

import (
	"fmt"
	"net"
	"net/mail"
	"net/textproto"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
)

// pickyMailer sends to an SMTP server on loopback that refuses gone@example.org.
func pickyMailer(t *testing.T) *Mailer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	serve := func(conn *textproto.Conn) {
		defer conn.Close()
		for reply := "220 ready"; conn.PrintfLine("%s", reply) == nil; {
			line, err := conn.ReadLine()
			switch reply = "250 ok"; {
			case err != nil:
				return
			case strings.Contains(line, "gone@"):
				reply = "550 no such mailbox"
			case line == "DATA":
				_ = conn.PrintfLine("354 go on")
				_, _ = conn.ReadDotBytes()
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(textproto.NewConn(conn))
		}
	}()
	return &Mailer{Server: &url.URL{Scheme: "smtp", Host: listener.Addr().String()}, From: &mail.Address{Address: "node@example.org"}}
}

func TestRefusedMailHoldsUpNoOther(t *testing.T) {
	disk, err := store.OpenMemory()
	require.NoError(t, err)
	defer disk.Close()
	p := New(Config{Store: disk, Mailer: pickyMailer(t), MaxAccounts: 2, Origin: "http://localhost"})
	for i := range newsBatch + 1 {
		email := "gone@example.org"
		if i == newsBatch {
			email = "here@example.org"
		}
		require.NoError(t, disk.Update(func(tx *store.Tx) error {
			a, err := p.create(tx, email)
			if err != nil {
				return err
			}
			key := fmt.Sprintf("%s%04d", newsPrefix, i)
			return tx.Save(key, news{key, a.ID, deliveredSubject, "task"})
		}))
	}

	require.ErrorContains(t, p.sendWaiting(t.Context()), "no such mailbox")
	left, err := loadPage[news](disk, newsPrefix, "", 2*newsBatch)
	require.NoError(t, err)
	require.Len(t, left, newsBatch, "the refused ones wait, and the last has gone")
}
