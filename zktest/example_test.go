package zktest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

// startWorker returns a server, a client with the identity "worker", and its hold of a lock.
func startWorker(ctx context.Context) (*zktest.Server, *rxlock.Client, *rxlock.Hold) {
	server, err := zktest.New() // in a test, use zktest.Start(t)
	if err != nil {
		log.Fatal(err)
	}
	client, err := rxlock.Connect(ctx, server.Addr(), rxlock.WithIdentity("worker"), rxlock.WithLogger(nil))
	if err != nil {
		log.Fatal(err)
	}
	hold, err := client.Mutex("/etl/lock").Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	return server, client, hold
}

func ExampleServer_DropReply() {
	ctx := context.Background()
	server, client, hold := startWorker(ctx)
	defer server.Close()
	defer client.Close()

	server.DropReply("worker", "/etl/offset")
	err := hold.Commit(ctx, rxlock.Put("/etl/offset", []byte("42")))
	fmt.Println("outcome unknown:", errors.Is(err, rxlock.ErrOutcomeUnknown))

	offset, err := client.Get(ctx, "/etl/offset")
	fmt.Println("stored:", string(offset), err)
	// Output:
	// outcome unknown: true
	// stored: 42 <nil>
}

func ExampleServer_Restart() {
	ctx := context.Background()
	server, client, hold := startWorker(ctx)
	defer server.Close()
	defer client.Close()
	if err := hold.Commit(ctx, rxlock.Put("/etl/offset", []byte("42"))); err != nil {
		fmt.Println(err)
	}

	server.Restart()
	offset, err := client.Get(ctx, "/etl/offset")
	fmt.Println("stored:", string(offset), err)
	fmt.Println("held:", hold.Check() == nil)
	// Output:
	// stored: 42 <nil>
	// held: true
}

func ExampleServer_RestartEmpty() {
	server, client, hold := startWorker(context.Background())
	defer server.Close()
	defer client.Close()

	server.RestartEmpty()
	<-hold.Done()
	fmt.Println("lost:", errors.Is(hold.Check(), rxlock.ErrLost))
	// Output: lost: true
}
