package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/config"
	"hanse/node/console"
)

func TestConsolePrintsALinkThatSignsIn(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: func(_ int, s *config.Config) {
		s.Registry.PublicURL = "https://Node.example.org:443/"
	}}).Nodes[0]
	link := mustJSON[console.Link](t, string(n.Options.Folder), "console")
	page, code, _ := strings.Cut(link.URL, "#")
	require.Equal(t, strings.Replace(n.URL, "127.0.0.1", "localhost", 1)+"/console/enter", page)
	require.Equal(t, "https://node.example.org/console/enter#"+code, link.PublicURL)
	entered := nodetest.Fetch(http.MethodPost, n.URL+"/console/do/enter", `{"code": "`+code+`"}`, "Origin", "https://node.example.org", "Sec-Fetch-Site", "same-origin")
	require.Contains(t, entered.Header.Get("Set-Cookie"), "HttpOnly; Secure; SameSite=Strict")
}
