package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demotest"
	"github.com/rxlock/rxlock/zktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRun(t *testing.T) {
	demotest.RunOnBothServers(t, run, func(t *testing.T, lines []string) {
		require.Equal(t, []string{
			"order 42 is locked",
			"POST /orders/42/pay: 409 Conflict",
			"POST /orders/43/pay: 200 OK",
			"order 42 is free again",
			"POST /orders/42/pay: 200 OK",
			"payment locks: 3 granted, 1 busy",
			"the ZooKeeper client closes",
			"POST /orders/44/pay: 503 Service Unavailable",
		}, lines)
	})
}

func TestUnusualIDsAndAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := zktest.Start(t)
		client, err := rxlock.Connect(t.Context(), srv.Addr(), rxlock.WithDialer(srv.Dial), rxlock.WithIdentity("shop"), rxlock.WithLogger(nil))
		require.NoError(t, err)
		defer client.Close()
		pay := func(id string) int {
			w := httptest.NewRecorder()
			newHandler(client).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/"+id+"/pay", nil))
			return w.Code
		}

		require.Equal(t, http.StatusOK, pay("..%2F%00%F0%9F%94%92"))
		require.Equal(t, http.StatusOK, pay(strings.Repeat("9", 2000)))

		heal := srv.Partition("shop")
		require.Equal(t, http.StatusServiceUnavailable, pay("1"))
		heal()
		time.Sleep(time.Second) // on synctest's fake clock
		require.Equal(t, http.StatusOK, pay("1"))
	})
}

func TestStartsWhileZooKeeperIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := zktest.Start(t)
		var isUp atomic.Bool
		client, err := rxlock.New(srv.Addr(), rxlock.WithLogger(nil), rxlock.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			if !isUp.Load() {
				return nil, net.ErrClosed
			}
			return srv.Dial(ctx, network, address)
		}))
		require.NoError(t, err)
		defer client.Close()
		handler := newHandler(client).ServeHTTP

		require.HTTPStatusCode(t, handler, http.MethodGet, "/ready", nil, http.StatusServiceUnavailable)
		require.HTTPStatusCode(t, handler, http.MethodPost, "/orders/1/pay", nil, http.StatusServiceUnavailable)
		isUp.Store(true)
		require.HTTPStatusCode(t, handler, http.MethodPost, "/orders/1/pay", nil, http.StatusOK)
		require.HTTPStatusCode(t, handler, http.MethodGet, "/ready", nil, http.StatusOK)
	})
}
