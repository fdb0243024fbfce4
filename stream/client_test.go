package stream

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/zktest"
)

var sharedServer = zkserver.Share()

func TestMain(match *testing.M) {
	for name, value := range map[string]string{"rapid.checks": "3000", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
	goleak.VerifyTestMain(sharedServer.Main(match))
}

type testEnv struct {
	*testing.T
	*Client
	*Connection
	items <-chan rxgo.Item
	dir   string
}

func newTestConfig(server string) Config {
	return Config{Servers: []string{server}, Timeout: 20 * time.Second, Identity: "me"}
}

// startClient runs a Client until the test ends.
func startClient(t *testing.T, cfg Config) *testEnv {
	client := New(cfg)
	env := &testEnv{T: t, Client: client, items: client.Ordered().Observe(), dir: fmt.Sprint("/", time.Now().UnixNano())}
	client.Start()
	t.Cleanup(func() {
		go client.Close()
		for range env.items { // drains the stream
		}
	})
	return env
}

func runOnBothServers(t *testing.T, test func(*testEnv)) {
	for name, server := range map[string]func(*testing.T) string{
		"embedded": func(t *testing.T) string { return zktest.Start(t).Addr() },
		"real":     func(t *testing.T) string { return sharedServer.Get(t).Addr() },
	} {
		t.Run(name, func(t *testing.T) {
			env := startClient(t, newTestConfig(server(t)))
			env.Connection = env.nextEvent().(Connected).Connection
			test(env)
		})
	}
}

// nextEvent returns the next event of Ordered that is not a LeaseExtended.
func (env *testEnv) nextEvent() Event { return env.nextEventFrom(env.items) }

func (env *testEnv) nextEventFrom(items <-chan rxgo.Item) Event {
	for {
		select {
		case item := <-items:
			if _, isLease := item.V.(LeaseExtended); !isLease {
				return item.V.(Event)
			}
		case <-time.After(time.Minute):
			env.Fatal("no event within a minute")
		}
	}
}

func (env *testEnv) mustRoundTrip(r Request) Result {
	env.Send(r)
	result := env.nextEvent().(Result)
	require.Same(env, r, result.Request)
	return result
}

func (env *testEnv) mustCreate(dir string, parentCount int) (path string) {
	created := env.mustRoundTrip(&Create{Dir: dir, Name: "n-", Data: "me", ParentCount: parentCount})
	require.NoError(env, created.Err)
	return Child(dir, created.Name)
}

func TestEventsArriveInServerOrder(t *testing.T) {
	runOnBothServers(t, func(env *testEnv) {
		env.mustCreate(env.dir, 1)
		for range 100 {
			created := env.mustRoundTrip(&Create{Dir: env.dir, Name: "n-"})
			read := &GetData{Path: Child(env.dir, created.Name), Watch: true}
			require.Equal(env, created.Zxid, env.mustRoundTrip(read).Stat.Czxid)

			env.Send(&Delete{Path: read.Path}, read, &GetChildren{Dir: env.dir})
			require.Equal(env, WatchEvent{Path: read.Path, Type: NodeDeleted}, env.nextEvent())
			require.IsType(env, &Delete{}, env.nextEvent().(Result).Request)
			require.ErrorIs(env, env.nextEvent().(Result).Err, ErrNoNode)
			require.Equal(env, []string{"n-0000000000"}, env.nextEvent().(Result).Children)
		}
	})
}

func TestBatchedWritesFailIndependently(t *testing.T) {
	runOnBothServers(t, func(env *testEnv) {
		env.mustCreate(env.dir, 1)
		sendAll := func(request func(dir string, i int) Request) []Result {
			requests := make([]Request, 15)
			for i := range requests {
				requests[i] = request(fmt.Sprint(env.dir, "/", i), i)
			}
			env.Send(requests...)
			results := make([]Result, len(requests))
			for range requests {
				r := env.nextEvent().(Result)
				results[slices.Index(requests, r.Request)] = r
			}
			return results
		}

		createResults := sendAll(func(dir string, _ int) Request { return &Create{Dir: dir, Name: "n-", Data: "me", ParentCount: 1} })
		for i, r := range createResults {
			dir := r.Request.(*Create).Dir
			require.Equal(env, createResults[0].Zxid, r.Zxid, "one transaction")
			znode := env.mustRoundTrip(&GetData{Path: Child(dir, r.Name)})
			parent := env.mustRoundTrip(&GetData{Path: dir})
			require.Equal(env, []any{"me", r.Zxid}, []any{znode.Data, znode.Stat.Czxid})
			require.Equal(env, []any{ParentMarker, r.Zxid}, []any{parent.Data, parent.Stat.Czxid})
			if i%7 == 6 {
				env.mustCreate(dir, 0)
			}
		}

		for i, r := range sendAll(func(dir string, i int) Request {
			return &Delete{Path: Child(dir, createResults[i].Name), ParentCount: 1}
		}) {
			if i%7 == 6 {
				require.Equal(env, []any{ErrNotEmpty, 1}, []any{r.Err, r.FailedOpIndex})
			} else {
				require.NoError(env, r.Err)
				require.NotZero(env, r.Zxid)
			}
		}
	})
}

func TestTheLargestCreatesStayUnderTheRequestLimit(t *testing.T) {
	runOnBothServers(t, func(env *testEnv) {
		const count = 40
		var requests []Request
		for i := range count {
			dir := fmt.Sprint(env.dir, i, strings.Repeat("/"+strings.Repeat("x", 14), MaxPathDepth-1))
			require.NoError(env, CheckPath(dir))
			requests = append(requests, &Create{Dir: dir, Name: "n-", Data: strings.Repeat("x", 64<<10), ParentCount: MaxPathDepth})
		}
		env.Send(requests...)
		for range count {
			require.NoError(env, env.nextEvent().(Result).Err)
		}
	})
}

func TestClosedConnectionDropsRequests(t *testing.T) {
	runOnBothServers(t, func(env *testEnv) {
		env.mustCreate(env.dir, 1)
		old := env.Connection
		env.Send(&CloseSession{})
		require.IsType(env, Disconnected{}, env.nextEvent())
		require.Equal(env, Expired{}, env.nextEvent())
		env.Connection = env.nextEvent().(Connected).Connection

		old.Send(&Create{Dir: env.dir, Name: "late-"})
		require.Empty(env, env.mustRoundTrip(&GetChildren{Dir: env.dir}).Children)
	})
}

func TestEveryObserverReceivesTheSameEvents(t *testing.T) {
	runOnBothServers(t, func(env *testEnv) {
		var observers []<-chan rxgo.Item
		for _, source := range []rxgo.Observable{env.WatchEvents(env.dir), env.WatchEvents(env.dir), env.Sessions()} {
			items := source.Observe(rxgo.WithContext(env.Context()))
			require.IsType(env, Connected{}, env.nextEventFrom(items))
			observers = append(observers, items)
		}
		env.WatchEvents(env.dir).Observe(rxgo.WithContext(env.Context())) // an observer that never reads must block no other

		znode := env.mustCreate(env.dir, 1)
		unrelatedPath := env.mustCreate(env.dir+"-elsewhere", 1)
		for _, path := range []string{unrelatedPath, znode} {
			read := <-env.Results(&GetData{Path: path, Watch: true}).Observe()
			require.Equal(env, "me", read.V.(Result).Data)
			env.Send(&Delete{Path: path})
			require.Equal(env, WatchEvent{Path: path, Type: NodeDeleted}, env.nextEvent())
			require.NoError(env, env.nextEvent().(Result).Err)
		}
		env.Send(&CloseSession{})
		for i, items := range observers {
			if i < 2 {
				require.Equal(env, WatchEvent{Path: znode, Type: NodeDeleted}, env.nextEventFrom(items))
			}
			require.IsType(env, Disconnected{}, env.nextEventFrom(items))
			require.Equal(env, Expired{}, env.nextEventFrom(items))
		}
	})
}

func TestRemoveWatchEmitsWatchEvent(t *testing.T) {
	runOnBothServers(t, func(env *testEnv) {
		require.ErrorIs(env, env.mustRoundTrip(&Exists{Path: env.dir, Watch: true}).Err, ErrNoNode)
		env.RemoveWatch(env.dir)
		require.Equal(env, WatchEvent{Path: env.dir, Type: DataChanged}, env.nextEvent())
		env.mustCreate(env.dir, 1) // fails if a WatchEvent precedes its Result
	})
}

func TestUnreachableReportsNonZooKeeperServer(t *testing.T) {
	cfg := newTestConfig("web:80")
	cfg.Dial = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_, _ = server.Read(make([]byte, 64))
			_, _ = io.WriteString(server, "HTTP/1.1 400 Bad Request\r\n\r\n")
		}()
		return client, nil
	}
	require.ErrorContains(t, startClient(t, cfg).nextEvent().(Unreachable).Err, "web:80: handshake: not a ZooKeeper response")
}

func TestForeignZxidShowsEachWriteOfAnotherConnection(t *testing.T) {
	server := zktest.Start(t).Addr()
	env := startClient(t, newTestConfig(server))
	other := startClient(t, newTestConfig(server))
	env.Connection = env.nextEvent().(Connected).Connection
	other.Connection = other.nextEvent().(Connected).Connection
	env.mustCreate(env.dir, 1)
	first := env.mustRoundTrip(&Create{Dir: env.dir, Name: "n-"})
	env.mustRoundTrip(&Delete{Path: Child(env.dir, first.Name)})
	second := env.mustRoundTrip(&Create{Dir: env.dir, Name: "n-"})
	require.Less(t, second.ForeignZxid, first.Zxid)
	other.mustRoundTrip(NewReadBarrier())
	env.mustRoundTrip(NewReadBarrier())
	require.Greater(t, env.mustRoundTrip(&Create{Dir: env.dir, Name: "n-"}).ForeignZxid, second.Zxid)
}
