package ethrpc

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

// fakeServer is a chain with one event in each block, reached with no socket, so that tests run on virtual time.
type fakeServer struct {
	born      time.Time
	blockTime time.Duration

	mu              sync.Mutex
	requests, calls int
	chainID         uint64
	// frozenAt is zero while the server follows the chain.
	frozenAt uint64
	logRange uint64
	// whole may answer a request itself, and each may give one call's error.
	whole func(w http.ResponseWriter, calls int) bool
	each  func(method string) *serverError
}

func newFake() *fakeServer {
	return &fakeServer{born: time.Now().Add(-48 * time.Hour), blockTime: 2 * time.Second, chainID: 1}
}

func (f *fakeServer) height() uint64 {
	if f.frozenAt > 0 {
		return f.frozenAt
	}
	return uint64(time.Since(f.born) / f.blockTime)
}

func (f *fakeServer) RoundTrip(r *http.Request) (*http.Response, error) {
	const roundTrip = 60 * time.Millisecond
	time.Sleep(roundTrip)
	var calls []struct {
		ID     int              `json:"id"`
		Method string           `json:"method"`
		Params []jsontext.Value `json:"params"`
	}
	if err := json.UnmarshalRead(r.Body, &calls); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests++
	f.calls += len(calls)
	w := httptest.NewRecorder()
	if f.whole != nil && f.whole(w, len(calls)) {
		return w.Result(), nil
	}
	var answers []map[string]any
	for _, call := range calls {
		result, refusal := f.answer(call.Method, call.Params)
		if refusal != nil {
			answers = append(answers, map[string]any{"id": call.ID, "error": refusal})
		} else {
			answers = append(answers, map[string]any{"id": call.ID, "result": result})
		}
	}
	err := json.MarshalWrite(w, answers)
	return w.Result(), err
}

func (f *fakeServer) answer(method string, params []jsontext.Value) (any, *serverError) {
	if f.each != nil {
		if refusal := f.each(method); refusal != nil {
			return nil, refusal
		}
	}
	switch method {
	case "eth_chainId":
		return hexutil.Uint64(f.chainID), nil
	case "eth_getBlockByNumber":
		height := f.height()
		at := f.born.Add(time.Duration(height) * f.blockTime)
		return Block{Number: hexutil.Uint64(height), Hash: common.Hash{1}, Time: hexutil.Uint64(at.Unix())}, nil
	}
	var query struct {
		First hexutil.Uint64 `json:"fromBlock"`
		Last  hexutil.Uint64 `json:"toBlock"`
	}
	_ = json.Unmarshal(params[0], &query)
	if f.logRange > 0 && uint64(query.Last-query.First) >= f.logRange {
		return nil, &serverError{overLimitCode, "query spans too many blocks"}
	}
	var logs []map[string]any
	for height := query.First; height <= query.Last; height++ {
		logs = append(logs, map[string]any{"blockNumber": height})
	}
	return logs, nil
}

// limitRate refuses whole requests, which is the harder way.
func (f *fakeServer) limitRate(perSecond int) {
	limiter := rate.NewLimiter(rate.Limit(perSecond), perSecond)
	f.whole = func(w http.ResponseWriter, calls int) bool {
		allowed := limiter.AllowN(time.Now(), calls)
		if !allowed {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return !allowed
	}
}

func clientOf(t *testing.T, fakes ...*fakeServer) *Client {
	urls := ""
	for i := range fakes {
		urls += fmt.Sprintf("https://rpc%d.invalid/s3cr3t-api-key, ", i)
	}
	c, err := New(Config{URLs: urls, ChainID: 1})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	for i, fake := range fakes {
		c.servers[i].HTTP.Transport = fake
	}
	return c
}

func headOf(t *testing.T, c *Client) Block {
	head, err := c.Head(t.Context())
	require.NoError(t, err)
	return head
}

func TestEachWayOfLimitingTheRateIsWaitedOut(t *testing.T) {
	for name, reply := range map[string]func(http.ResponseWriter){
		"HTTP 429": func(w http.ResponseWriter) {
			w.Header().Set("Retry-After", "3")
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"Base's code": func(w http.ResponseWriter) {
			_, _ = io.WriteString(w, `[{"id":1,"error":{"code":-32016,"message":"x"}}]`)
		},
		"EIP-1474's code": func(w http.ResponseWriter) {
			_, _ = io.WriteString(w, `[{"id":1,"error":{"code":-32005,"message":"x"}}]`)
		},
		"one error for all": func(w http.ResponseWriter) {
			_, _ = io.WriteString(w, `{"id":null,"error":{"code":-1,"message":"Rate limited"}}`)
		},
		"a block that it lacks": func(w http.ResponseWriter) {
			_, _ = io.WriteString(w, `[{"id":1,"error":{"code":-32000,"message":"header not found"}}]`)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			fake, began := newFake(), time.Now()
			c := clientOf(t, fake)
			headOf(t, c)
			refusals := 4
			fake.whole = func(w http.ResponseWriter, _ int) bool {
				if refusals--; refusals >= 0 {
					reply(w)
				}
				return refusals >= 0
			}
			headOf(t, c)
			require.Equal(t, name == "HTTP 429", time.Since(began) > 12*time.Second, name)
		})
	}
}

func TestLastingRefusalEndsInAnErrorWithoutTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, began := newFake(), time.Now()
		fake.each = func(string) *serverError { return &serverError{overRateCode, "over rate limit for s3cr3t-api-key"} }
		_, err := clientOf(t, fake).Head(t.Context())
		require.ErrorContains(t, err, "over rate limit")
		require.NotContains(t, err.Error(), "s3cr3t")
		require.False(t, Refused(err))
		require.Less(t, time.Since(began), 21*time.Second)
	})
}

func readAll(t *testing.T, c *Client, first, last uint64) {
	for next := first; next <= last; {
		logs, reached, err := c.Logs(t.Context(), Filter{}, next, last)
		require.NoError(t, err)
		for _, log := range logs {
			require.EqualValues(t, next, log.Block, "each block is read once, in order")
			next++
		}
		require.Equal(t, reached+1, next)
	}
}

func TestADayOfLogsTakesMinutesAt25CallsAnd10Blocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 45_000
		fake, began := newFake(), time.Now()
		fake.logRange = 10
		fake.limitRate(25)
		c := clientOf(t, fake)
		readAll(t, c, 1, day)
		strain := c.Strain()
		t.Log(time.Since(began), strain)
		require.Less(t, time.Since(began), 4*time.Minute)
		require.Less(t, strain.Refused, strain.Calls/4)
		require.EqualValues(t, 10, strain.LogRange)
		require.NotZero(t, strain.Pace)
	})
}

func TestAnyLogRangeAndRateIsFound(t *testing.T) {
	for _, blocks := range []uint64{1, 2, 5, 50, 100, 499} {
		synctest.Test(t, func(t *testing.T) {
			fake := newFake()
			fake.logRange = blocks
			fake.limitRate(5)
			c := clientOf(t, fake)
			readAll(t, c, 1, 40*blocks)
			require.Equal(t, blocks, c.Strain().LogRange)
		})
	}
}

func TestRefusalOfAllLogsTeachesNoRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake()
		c := clientOf(t, fake)
		headOf(t, c)
		fake.each = func(string) *serverError { return &serverError{4444, "pruned history unavailable"} }
		_, _, err := c.Logs(t.Context(), Filter{}, 1, 1000)
		require.True(t, Refused(err))

		fake.each = nil
		_, reached, err := c.Logs(t.Context(), Filter{}, 1, 1000)
		require.NoError(t, err)
		require.EqualValues(t, widestRange, reached)
	})
}

func TestChanceRefusalsDoNotSlowTheClientForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake()
		fake.whole = func(w http.ResponseWriter, _ int) bool {
			if fake.requests%10 == 0 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return fake.requests%10 == 0
		}
		c := clientOf(t, fake)
		for range 200 {
			headOf(t, c)
		}
		require.Zero(t, c.Strain().Pace)
	})
}

func TestNextServerTakesOverAndGivesBack(t *testing.T) {
	for name, spoil := range map[string]func(*fakeServer){
		"down": func(f *fakeServer) {
			f.whole = func(w http.ResponseWriter, _ int) bool { w.WriteHeader(http.StatusBadGateway); return true }
		},
		"refusing":     func(f *fakeServer) { f.each = func(string) *serverError { return &serverError{-32000, "no backend"} } },
		"out of quota": func(f *fakeServer) { f.each = func(string) *serverError { return &serverError{429, "monthly limit"} } },
		"wrong chain":  func(f *fakeServer) { f.chainID = 2 },
		"far behind":   func(f *fakeServer) { f.frozenAt = 5 },
	} {
		synctest.Test(t, func(t *testing.T) {
			first, second := newFake(), newFake()
			spoil(first)
			c := clientOf(t, first, second)
			require.Equal(t, second.height(), headOf(t, c).Height(), name)
			require.True(t, c.Strain().Fallback, name)

			first.whole, first.each, first.chainID, first.frozenAt = nil, nil, 1, 0
			time.Sleep(restFor + time.Second)
			before := second.requests
			headOf(t, c)
			require.Equal(t, before, second.requests, name)
		})
	}
}

func TestRefusedTransactionIsNoFailureOfTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := newFake(), newFake()
		c := clientOf(t, first, second)
		headOf(t, c)
		first.each = func(string) *serverError { return &serverError{-32000, "nonce too low"} }
		require.ErrorContains(t, c.Do(t.Context(), NewCall(new(common.Hash), "eth_sendRawTransaction", "0x")), "nonce too low")
		require.Zero(t, second.requests)
		require.False(t, c.Strain().Fallback)
	})
}

func TestHeadThatStopsIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake()
		c := clientOf(t, fake)
		headOf(t, c)
		time.Sleep(time.Hour)
		require.NoError(t, c.Stalled(headOf(t, c), 0))
		fake.frozenAt = fake.height()
		time.Sleep(stallAfter + time.Second)
		require.ErrorContains(t, c.Stalled(headOf(t, c), 0), "has shown no block after")
	})
}

func TestBlockTimeIsLearnedAndTheNextBlockForeseen(t *testing.T) {
	for _, blockTime := range []time.Duration{200 * time.Millisecond, 2 * time.Second, 12 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			fake := newFake()
			fake.blockTime = blockTime
			c := clientOf(t, fake)
			var head Block
			for range 40 {
				time.Sleep(1700 * time.Millisecond)
				head = headOf(t, c)
			}
			require.InEpsilon(t, blockTime, c.BlockTime(), 0.03)
			require.InDelta(t, time.Minute/min(blockTime, 2*time.Second), c.BlocksIn(time.Minute), 10)
			time.Sleep(c.Until(head.Height() + 2))
			require.Equal(t, head.Height()+2, headOf(t, c).Height())
		})
	}
}

func TestCrowdSharesItsRequestsAndOneWhoLeavesHarmsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake()
		c := clientOf(t, fake)
		headOf(t, c)
		before := fake.calls
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var crowd sync.WaitGroup
		for i := range 500 {
			crowd.Go(func() {
				_, err := c.Head([]context.Context{t.Context(), impatient}[i%2])
				assert.Equal(t, i%2 == 1, err != nil)
			})
		}
		crowd.Wait()
		time.Sleep(time.Second)
		require.LessOrEqual(t, fake.calls-before, mostShared+1)
	})
}

func TestURLsAsPeopleListThem(t *testing.T) {
	want := []string{"https://a.invalid/?x=1,2", "http://b.invalid"}
	for _, between := range []string{",", ", ", " ", " , ", "\n"} {
		require.Equal(t, want, SplitURLs(want[0]+between+want[1]+between))
	}
}
