// Httpservice accepts payments over HTTP, with a lock for each order. It responds with 409
// while another request holds the order's lock, and with 503 while ZooKeeper is unreachable.
// It can start without ZooKeeper, and has a readiness probe. It listens on loopback, sends
// itself a few requests and exits.
//
//	go run ./examples/httpservice
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demo"
)

// requestTimeout bounds the wait for ZooKeeper, and the work.
const requestTimeout = 5 * time.Second

func newOrderLock(client *rxlock.Client, id string) *rxlock.Lock {
	return client.Mutex("/rxlock-examples/payments/"+rxlock.PathEscape(id), rxlock.WithClass("payment"))
}

func newHandler(client *rxlock.Client) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		if client.Ready(ctx) != nil {
			http.Error(w, "ZooKeeper is unreachable", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("POST /orders/{id}/pay", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		var token int64
		err := newOrderLock(client, r.PathValue("id")).TryDo(ctx, func(_ context.Context, hold *rxlock.Hold) error {
			// A real service would write to its database here, under the work's
			// context and fenced with the token.
			token = hold.Token()
			return nil
		})
		switch {
		case errors.Is(err, rxlock.ErrBusy):
			http.Error(w, "the order is being paid already", http.StatusConflict)
		case errors.Is(err, rxlock.ErrNotAcquired):
			http.Error(w, "orders cannot be locked at present", http.StatusServiceUnavailable)
		case err != nil: // the work ran, and it failed or lost the lock
			http.Error(w, "the outcome of the payment is unknown", http.StatusInternalServerError)
		default:
			fmt.Fprintln(w, "paid, with token", token)
		}
	})
	return mux
}

func main() { demo.Main(run) }

func run(ctx context.Context, servers string, out *log.Logger) error {
	client, err := rxlock.New(servers) // returns immediately, and connects in the background
	if err != nil {
		return err
	}
	defer client.Close()
	service := httptest.NewServer(newHandler(client))
	defer service.Close()

	pay := func(id string) {
		path := "/orders/" + id + "/pay"
		resp, err := service.Client().Post(service.URL+path, "", nil)
		if err != nil {
			out.Printf("POST %s: %v", path, err)
			return
		}
		resp.Body.Close()
		out.Printf("POST %s: %s", path, resp.Status)
	}

	err = newOrderLock(client, "42").Do(ctx, func(context.Context, *rxlock.Hold) error {
		out.Print("order 42 is locked")
		pay("42")
		pay("43")
		return nil
	})
	if err != nil {
		return err
	}
	out.Print("order 42 is free again")
	pay("42")
	outcomes := client.Stats().Classes["payment"].Outcomes
	out.Printf("payment locks: %d granted, %d busy", outcomes.Granted, outcomes.Busy)

	out.Print("the ZooKeeper client closes")
	client.Close()
	pay("44")
	return nil
}
