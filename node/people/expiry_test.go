package people

import (
	"bytes"
	"log/slog"
	"net/http"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
)

func TestLinksAndSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		p := New(Config{MaxAccounts: 1, Origin: "http://localhost", Log: slog.New(slog.NewTextHandler(&log, nil))})
		folder := t.TempDir()
		// The store is closed while time passes, since its timers would tick through all of it.
		reopenAfter := func(wait time.Duration) {
			if p.Store != nil {
				require.NoError(t, p.Store.Close())
			}
			time.Sleep(wait)
			var err error
			p.Store, err = store.Open(folder, slog.New(slog.DiscardHandler))
			require.NoError(t, err)
		}
		defer func() { p.Store.Close() }()
		newLink := func() string {
			log.Reset()
			require.NoError(t, p.SendSignInLink(t.Context(), "ann@example.org", ""))
			return regexp.MustCompile(`#(\w+)`).FindStringSubmatch(log.String())[1]
		}

		early, late := newLink(), newLink()
		reopenAfter(15*time.Minute - time.Second)
		_, startCode, err := p.FollowLink(early)
		require.NoError(t, err)
		time.Sleep(time.Second)
		_, _, err = p.FollowLink(late)
		require.ErrorIs(t, err, errStaleLink)

		cookie, err := p.Start(startCode)
		require.NoError(t, err)
		visit := &http.Request{Header: http.Header{}}
		visit.AddCookie(cookie)
		reopenAfter(14*24*time.Hour - time.Second)
		_, err = p.Session(visit)
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		_, err = p.Session(visit)
		require.ErrorIs(t, err, ErrSignedOut)
	})
}
