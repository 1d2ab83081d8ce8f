package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/node/api"
	"hanse/node/people"
)

func TestTheOperatorsLinkAndSessionExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const origin = "http://localhost"
		c := New(Config{Gate: api.NewGate("token", 0), People: people.New(people.Config{Origin: origin})})
		follow := func(link Link) *httptest.ResponseRecorder {
			_, code, _ := strings.Cut(link.URL, "#")
			reply := httptest.NewRecorder()
			c.enter(reply, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"code": "`+code+`"}`)))
			return reply
		}
		early, late := c.NewLink(origin), c.NewLink(origin)
		time.Sleep(10*time.Minute - time.Second)
		visit := httptest.NewRequest(http.MethodGet, root, nil)
		cookie, err := http.ParseSetCookie(follow(early).Header().Get("Set-Cookie"))
		require.NoError(t, err)
		visit.AddCookie(cookie)
		time.Sleep(time.Second)
		require.Equal(t, http.StatusUnauthorized, follow(late).Code)

		time.Sleep(12*time.Hour - 2*time.Second)
		require.True(t, c.isOperator(visit))
		time.Sleep(time.Second)
		require.False(t, c.isOperator(visit))
	})
}
