package rxlock_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

// startExampleClient returns a client called "worker" on an embedded server of its
// own. Its stop function closes both.
func startExampleClient() (client *rxlock.Client, server *zktest.Server, stop func()) {
	server = must(zktest.New())
	client = must(rxlock.Connect(context.Background(), server.Addr(), rxlock.WithIdentity("worker"), rxlock.WithLogger(nil)))
	return client, server, func() {
		client.Close()
		server.Close()
	}
}

// must returns value, or panics if err is not nil. It replaces error handling in the examples.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleConnect() {
	server := must(zktest.New())
	defer server.Close()

	// For an ensemble: "zk1:2181,zk2:2181,zk3:2181/shop".
	client, err := rxlock.Connect(context.Background(), server.Addr()+"/shop",
		rxlock.WithIdentity("billing-1"), rxlock.WithSessionTimeout(10*time.Second))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer client.Close()
	fmt.Println("session timeout:", client.Stats().SessionTimeout)
	// Output: session timeout: 10s
}

func ExampleLock_Do() {
	client, _, stop := startExampleClient()
	defer stop()

	err := client.Mutex("/orders/42").Do(context.Background(), func(ctx context.Context, hold *rxlock.Hold) error {
		// ctx ends if the lock is lost. Pass it to every call that the work makes.
		fmt.Println("working under", hold.Path())
		return ctx.Err()
	})
	fmt.Println("error:", err)
	// Output:
	// working under /orders/42
	// error: <nil>
}

func ExampleLock_Acquire() {
	client, _, stop := startExampleClient()
	defer stop()
	shutdown := make(chan struct{})

	// cancel aborts the attempt if another case is selected.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	select {
	case acquired := <-client.Mutex("/orders/42").Acquire(ctx):
		if acquired.Err != nil {
			fmt.Println(acquired.Err)
			return
		}
		defer acquired.Hold.Unlock()
		fmt.Println("holding", acquired.Hold.Path())
	case <-shutdown:
		fmt.Println("shutting down")
	}
	// Output: holding /orders/42
}

func ExampleLock_Lock() {
	client, _, stop := startExampleClient()
	defer stop()

	// The context bounds the wait, not the hold.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	hold, err := client.Mutex("/orders/42").Lock(ctx)
	cancel()
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("held:", hold.Check() == nil)
	fmt.Println("release:", hold.Release(context.Background()))
	fmt.Println("held:", hold.Check() == nil)
	// Output:
	// held: true
	// release: <nil>
	// held: false
}

func ExampleLock_TryLock() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	lock := client.Mutex("/nightly-report")

	hold := must(lock.TryLock(ctx))
	defer hold.Unlock()
	if _, err := lock.TryLock(ctx); errors.Is(err, rxlock.ErrBusy) {
		fmt.Println("the report is already running")
	}
	// Output: the report is already running
}

func ExampleLock_TryDo() {
	client, _, stop := startExampleClient()
	defer stop()
	lock := client.Mutex("/orders/42")
	hold := must(lock.Lock(context.Background()))
	defer hold.Unlock()

	err := lock.TryDo(context.Background(), func(context.Context, *rxlock.Hold) error {
		fmt.Println("working")
		return nil
	})
	fmt.Println("busy:", errors.Is(err, rxlock.ErrBusy))
	// Output: busy: true
}

func ExampleWithMaxWait() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	defer must(client.Mutex("/orders/42").Lock(ctx)).Unlock()

	_, err := client.Mutex("/orders/42", rxlock.WithMaxWait(100*time.Millisecond)).Lock(ctx)
	fmt.Println("busy:", errors.Is(err, rxlock.ErrBusy))
	// Output: busy: true
}

func ExampleWithReentry() {
	client, _, stop := startExampleClient()
	defer stop()
	lock := client.Mutex("/orders/42", rxlock.WithReentry())

	outer := must(lock.Lock(context.Background()))
	defer outer.Unlock()
	inner := must(lock.Lock(outer.Context()))
	defer inner.Unlock()
	fmt.Println("same token:", inner.Token() == outer.Token())
	// Output: same token: true
}

func ExampleDetach() {
	client, _, stop := startExampleClient()
	defer stop()
	lock := client.Mutex("/orders/42", rxlock.WithReentry())
	hold := must(lock.Lock(context.Background()))
	defer hold.Unlock()

	// A detached context does not carry the hold, so it queues instead of reentering.
	_, err := lock.TryLock(rxlock.Detach(hold.Context()))
	fmt.Println("busy:", errors.Is(err, rxlock.ErrBusy))
	// Output: busy: true
}

func ExamplePathEscape() {
	name := "../admin/🔒"
	fmt.Println("as it is:", rxlock.CheckPath("/users/"+name) == nil)
	fmt.Println("escaped:", rxlock.CheckPath("/users/"+rxlock.PathEscape(name)) == nil)
	// Output:
	// as it is: false
	// escaped: true
}

func ExampleHold_Token() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	lock := client.Mutex("/orders/42")

	var fence int64 // the highest token that the store has accepted
	write := func(token int64) string {
		if token < fence {
			return "refused"
		}
		fence = token
		return "accepted"
	}

	earlier := must(lock.Lock(ctx))
	earlier.Unlock()
	later := must(lock.Lock(ctx))
	defer later.Unlock()
	fmt.Println("the holder's write:", write(later.Token()))
	fmt.Println("a late write from before:", write(earlier.Token()))
	// Output:
	// the holder's write: accepted
	// a late write from before: refused
}

func ExampleHold_Done() {
	client, server, stop := startExampleClient()
	defer stop()
	hold := must(client.Mutex("/orders/42").Lock(context.Background()))

	server.Expire("worker")
	<-hold.Done()
	fmt.Println("lost:", errors.Is(context.Cause(hold.Context()), rxlock.ErrLost))
	// Output: lost: true
}

func ExampleClient_ReadLock() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()

	for i := range 2 {
		defer must(client.ReadLock("/catalog").Lock(ctx)).Unlock()
		fmt.Println("reader", i+1, "holds")
	}
	_, err := client.Mutex("/catalog").TryLock(ctx)
	fmt.Println("a writer must wait:", errors.Is(err, rxlock.ErrBusy))
	// Output:
	// reader 1 holds
	// reader 2 holds
	// a writer must wait: true
}

func ExampleClient_Semaphore() {
	client, _, stop := startExampleClient()
	defer stop()
	licenses := client.Semaphore("/licenses", 2)

	for range 3 {
		hold, err := licenses.TryLock(context.Background())
		if err != nil {
			fmt.Println("none left:", errors.Is(err, rxlock.ErrBusy))
			return
		}
		defer hold.Unlock()
		fmt.Println("got a permit")
	}
	// Output:
	// got a permit
	// got a permit
	// none left: true
}

func ExampleClient_Locks() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	defer must(client.Mutex("/orders/42").Lock(ctx)).Unlock()
	defer must(client.Mutex("/users/7").Lock(ctx)).Unlock()

	fmt.Println(must(client.Locks(ctx, "/")))
	// Output: [/orders/42 /users/7]
}

func ExampleLock_Events() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	lock := client.Mutex("/orders/42")

	events := lock.Events(ctx)
	must(lock.Lock(ctx)).Unlock()
	for event := range events {
		fmt.Println(event.Kind, event.Held)
		if event.Kind == rxlock.Released {
			break
		}
	}
	// Output:
	// Idle false
	// Queued false
	// Granted true
	// Released false
}

func ExampleLock_Observable() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	lock := client.Mutex("/orders/42")

	held := lock.Observable().
		Map(func(_ context.Context, item any) (any, error) { return item.(rxlock.Event).Held, nil }).
		DistinctUntilChanged(func(_ context.Context, held any) (any, error) { return held, nil }).
		Observe(rxgo.WithContext(ctx))

	fmt.Println((<-held).V)
	hold := must(lock.Lock(ctx))
	fmt.Println((<-held).V)
	hold.Unlock()
	fmt.Println((<-held).V)
	// Output:
	// false
	// true
	// false
}

func ExampleLock_Contenders() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	lock := client.Mutex("/leader")
	defer must(lock.Lock(ctx)).Unlock()

	for _, contender := range must(lock.Contenders(ctx)) {
		fmt.Println(contender.Identity, "holds:", contender.Held)
	}
	// Output: worker holds: true
}

func ExampleLock_WatchContenders() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	lock := client.Mutex("/leader")

	queue := lock.WatchContenders(ctx)
	fmt.Println("contenders:", len(<-queue))
	defer must(lock.Lock(ctx)).Unlock()
	for contenders := range queue {
		if len(contenders) > 0 {
			fmt.Println("leader:", contenders[0].Identity)
			break
		}
	}
	// Output:
	// contenders: 0
	// leader: worker
}

func ExampleLock_RequestRevoke() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	lock := client.Mutex("/maintenance")
	hold := must(lock.Lock(ctx))

	// Any process may request revocation. The holder decides when to release.
	fmt.Println("request:", lock.RequestRevoke(ctx))
	<-hold.RevokeRequested()
	fmt.Println("release:", hold.Release(ctx))
	// Output:
	// request: <nil>
	// release: <nil>
}

func ExampleAll() {
	client, _, stop := startExampleClient()
	defer stop()

	acquired := <-rxlock.All(context.Background(), client.Mutex("/accounts/to"), client.Mutex("/accounts/from"))
	if acquired.Err != nil {
		fmt.Println(acquired.Err)
		return
	}
	defer acquired.Hold.Unlock()
	for _, part := range acquired.Hold.Parts() {
		fmt.Println(part.Path(), "has a token:", part.Token() > 0)
	}
	// Output:
	// /accounts/to has a token: true
	// /accounts/from has a token: true
}

func ExampleMultiLock_Do() {
	client, _, stop := startExampleClient()
	defer stop()

	accounts := rxlock.NewMultiLock(client.Mutex("/accounts/to"), client.Mutex("/accounts/from"))
	err := accounts.Do(context.Background(), func(_ context.Context, hold *rxlock.Hold) error {
		fmt.Println("has a token:", hold.TokenFor("/accounts/from") > 0)
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// has a token: true
	// error: <nil>
}

func ExampleAny() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	a := client.Mutex("/shards/a")
	b := client.Mutex("/shards/b")
	defer must(a.Lock(ctx)).Unlock()

	acquired := <-rxlock.Any(ctx, a, b)
	if acquired.Err != nil {
		fmt.Println(acquired.Err)
		return
	}
	defer acquired.Hold.Unlock()
	fmt.Println("holding", acquired.Hold.Path())
	// Output: holding /shards/b
}

func ExampleLead() {
	client, server, stop := startExampleClient()
	defer stop()

	term := 0
	err := rxlock.Lead(context.Background(), client.Mutex("/leader"), func(ctx context.Context, _ *rxlock.Hold) error {
		term++
		fmt.Println("term", term)
		if term == 1 {
			server.Expire("worker")
			<-ctx.Done()
		}
		return ctx.Err()
	})
	fmt.Println("error:", err)
	// Output:
	// term 1
	// term 2
	// error: <nil>
}

func ExampleWhileLeading() {
	client, server, stop := startExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // releases the lock

	termCount := 0
	terms := rxlock.WhileLeading(client.Mutex("/leader"), func(context.Context, *rxlock.Hold) rxgo.Observable {
		termCount++
		messages := make(chan rxgo.Item, 1) // it stays open, since completion would end the campaign
		messages <- rxgo.Of(fmt.Sprint("term ", termCount))
		return rxgo.FromChannel(messages)
	}).Observe(rxgo.WithContext(ctx))

	fmt.Println((<-terms).V)
	server.Expire("worker")
	fmt.Println((<-terms).V)
	// Output:
	// term 1
	// term 2
}

func ExampleMerge() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	emitPath := func(_ context.Context, hold *rxlock.Hold) rxgo.Observable { return rxgo.Just(hold.Path())() }
	merged := rxlock.Merge(
		rxlock.WhileLeading(client.Mutex("/imports"), emitPath),
		rxlock.WhileLeading(client.Mutex("/exports"), emitPath))
	for item := range merged.Observe(rxgo.WithContext(ctx)) {
		fmt.Println(item.V, item.E)
	}
	// Unordered output:
	// /imports <nil>
	// /exports <nil>
}

func ExampleOwnership() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	lock := client.Mutex("/leader")

	changes := rxlock.Ownership(ctx, lock)
	fmt.Println("leading:", (<-changes).Held)
	hold := must(lock.Lock(ctx))
	fmt.Println("leading:", (<-changes).Held)
	hold.Unlock()
	fmt.Println("leading:", (<-changes).Held)
	// Output:
	// leading: false
	// leading: true
	// leading: false
}

func ExampleWhileHeld() {
	client, _, stop := startExampleClient()
	defer stop()
	hold := must(client.Mutex("/mailer").Lock(context.Background()))

	messages := make(chan string, 3)
	messages <- "first"
	messages <- "second"
	messages <- "third"
	for message := range rxlock.WhileHeld(hold, messages) {
		fmt.Println("sending", message)
		if message == "second" {
			hold.Unlock() // a loss ends the loop in the same way
		}
	}
	fmt.Println("left for the next holder:", <-messages)
	// Output:
	// sending first
	// sending second
	// left for the next holder: third
}

func ExampleNew() {
	server := must(zktest.New())
	defer server.Close()

	// New does not wait for ZooKeeper, so a service can start while that is down.
	client := must(rxlock.New(server.Addr()))
	defer client.Close()

	// A readiness probe checks that there is a session.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println("error:", client.Ready(ctx))
	// Output: error: <nil>
}

func ExampleWithCaching() {
	client, _, stop := startExampleClient()
	defer stop()

	lock := client.Mutex("/accounts/7", rxlock.WithCaching(time.Minute))
	for range 100 {
		must(lock.Lock(context.Background())).Unlock()
	}
	stats := client.Stats()
	fmt.Println("grants:", stats.Grants, "nodes:", stats.NodesCreated)
	// Output: grants: 100 nodes: 1
}

func ExampleLock_WatchLeader() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()
	hold := must(client.Mutex("/leader", rxlock.WithNodeData("node-1:8080")).Lock(ctx))

	leaders := client.Mutex("/leader").WatchLeader(ctx)
	fmt.Println("the leader is at", (<-leaders).Identity)
	hold.Unlock()
	fmt.Println("there is a leader:", (<-leaders).Found)
	// Output:
	// the leader is at node-1:8080
	// there is a leader: false
}

func ExampleHold_Commit() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx := context.Background()

	// The checkpoint is a sibling of the lock's path. Commit writes it only while the lock is held.
	hold := must(client.Mutex("/export/lock").Lock(ctx))
	fmt.Println(hold.Commit(ctx, rxlock.Put("/export/offset", []byte("42"))))
	hold.Unlock()
	fmt.Println(hold.Commit(ctx, rxlock.Put("/export/offset", []byte("43"))))
	fmt.Printf("offset %s\n", must(client.Get(ctx, "/export/offset")))
	// Output:
	// <nil>
	// rxlock "/export/lock": the lock was released
	// offset 42
}

func ExampleShardGroup() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	group := client.ShardGroup("/mail", rxlock.WithMemberData("mail-1:8080"))
	if err := group.SetShards(ctx, []string{"inbox", "outbox"}); err != nil {
		panic(err)
	}
	result := make(chan error)
	go func() {
		result <- group.Run(ctx, func(ctx context.Context, shard string, hold *rxlock.Hold) error {
			<-ctx.Done() // the shard has moved, its lock was lost, or this member is leaving
			return hold.Commit(hold.Context(), rxlock.Put("/offsets/"+rxlock.PathEscape(shard), []byte("42")))
		})
	}()
	for assignment := range group.WatchAssignment(ctx) {
		if owner, isOwned := assignment.Owners["inbox"]; isOwned {
			fmt.Println("inbox is at", owner.Data)
			shutDown()
		}
	}
	fmt.Println("canceled:", errors.Is(<-result, context.Canceled))
	// Output:
	// inbox is at mail-1:8080
	// canceled: true
}

func ExampleSpread() {
	client, _, stop := startExampleClient()
	defer stop()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	// Each process calls Spread with the same list. This is the only member, so it is assigned every shard.
	shards := []string{"eu", "us"}
	started := make(chan string)
	result := make(chan error)
	go func() {
		result <- rxlock.Spread(ctx, client, "/regions", shards, func(ctx context.Context, shard string, _ *rxlock.Hold) error {
			started <- shard
			<-ctx.Done() // the shard was reassigned, or its lock was lost
			return nil
		})
	}()
	for range shards {
		fmt.Println("working on", <-started)
	}
	shutDown()
	fmt.Println("canceled:", errors.Is(<-result, context.Canceled))
	// Unordered output:
	// working on eu
	// working on us
	// canceled: true
}

func ExampleWithMinInterval() {
	client, _, stop := startExampleClient()
	defer stop()

	daily := client.Mutex("/jobs/report", rxlock.WithMinInterval(23*time.Hour))
	for range 2 {
		err := daily.TryDo(context.Background(), func(context.Context, *rxlock.Hold) error {
			fmt.Println("sending the report")
			return nil
		})
		if errors.Is(err, rxlock.ErrTooSoon) {
			fmt.Println("it has been sent already")
		}
	}
	// Output:
	// sending the report
	// it has been sent already
}

func ExampleClient_Shutdown() {
	client, _, stop := startExampleClient()
	defer stop()

	err := client.Mutex("/jobs/last").Do(context.Background(), func(ctx context.Context, _ *rxlock.Hold) error {
		fmt.Println("shutdown:", client.Shutdown(ctx)) // ctx carries the hold, so this does not wait for itself
		return nil
	})
	fmt.Println(errors.Is(err, rxlock.ErrClosed))
	// Output:
	// shutdown: <nil>
	// true
}

func ExampleWithWaitHook() {
	server := must(zktest.New())
	defer server.Close()
	ctx := context.Background()

	client := must(rxlock.Connect(ctx, server.Addr(), rxlock.WithWaitHook(func(_ context.Context, l *rxlock.Lock) func(error) {
		fmt.Println("waiting for a lock of class", l.Class())
		return func(err error) { fmt.Println("error:", err) }
	})))
	defer client.Close()
	must(client.Mutex("/orders/42", rxlock.WithClass("order")).Lock(ctx)).Unlock()
	fmt.Println("granted:", client.Stats().Classes["order"].Outcomes.Granted)
	// Output:
	// waiting for a lock of class order
	// error: <nil>
	// granted: 1
}
