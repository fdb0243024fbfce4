//go:build unix

package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

const (
	testTimeout  = 30 * time.Second // for every wait in a test
	pollInterval = 10 * time.Millisecond

	// loopForever is a script fragment that runs until it is signalled.
	loopForever = "while :; do sleep 0.05; done"
	// loopUntilDone is a script fragment that runs until createDoneFile is called.
	loopUntilDone = "until [ -e done ]; do sleep 0.05; done"
)

var (
	sharedServer   *zkserver.Shared[*zkserver.Server] // with a plain port, one for mutual TLS, and no locale
	kerberosServer = zkserver.ShareKerberized()
	certs          *zkserver.Certs
	binaryPath     string
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	// Children inherit a signal that is ignored, as under nohup, but not one that is caught.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	goleak.VerifyTestMain(testSuite{m})
}

// A testSuite provides its tests with a server and the rxlock binary, which is built with
// the race detector if the tests are.
type testSuite struct{ tests *testing.M }

func (suite testSuite) Run() int {
	dir, err := os.MkdirTemp("", "rxlock")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binaryPath = filepath.Join(dir, "rxlock")
	if out, err := exec.Command("go", append([]string{"build", "-ldflags=-w", "-o", binaryPath}, child.BuildFlags()...)...).CombinedOutput(); err != nil {
		fmt.Printf("building rxlock: %v\n%s", err, out)
		return 1
	}
	certs, err = zkserver.NewCerts(dir, "zk.test")
	if err != nil {
		panic(err)
	}
	sharedServer = zkserver.Share(zkserver.WithTick(500*time.Millisecond), zkserver.WithMutualTLS(certs), zkserver.WithoutLocale(), zkserver.WithSASLDigest(saslUsers))
	return sharedServer.Main(kerberosServer.Main(suite.tests)).Run()
}

// A testEnv is one test's lock path on the shared server, with a client to inspect it.
type testEnv struct {
	*testing.T
	addr    string
	path    string
	dir     string
	environ []string
	client  *rxlock.Client
}

func newTestEnv(t *testing.T) *testEnv {
	t.Parallel()
	env := &testEnv{T: t, addr: sharedServer.Get(t).Addr(), dir: t.TempDir()}
	env.path = "/" + filepath.Base(filepath.Dir(env.dir)) + "/lock"
	env.path = regexp.MustCompile(`[^\w/]`).ReplaceAllString(env.path, "_")
	env.environ = []string{
		"RXLOCK_SERVERS=" + env.addr, "LOCK=" + env.path, "HOME=" + env.dir, "TERM=dumb",
		"PATH=" + filepath.Dir(binaryPath) + ":" + os.Getenv("PATH"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}
	env.client = env.connect("inspector")
	return env
}

func (env *testEnv) connect(identity string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	client, err := rxlock.Connect(env.Context(), env.addr, append(opts, rxlock.WithIdentity(identity))...)
	require.NoError(env, err)
	env.Cleanup(func() { client.Close() })
	return client
}

// connectRaw connects as a program that does not use rxlock.
func (env *testEnv) connectRaw() *zk.Conn { return zkserver.OpenSession(env, env.addr) }

func (env *testEnv) mustAcquire(lock *rxlock.Lock) *rxlock.Hold {
	env.Helper()
	return env.requireGranted(lock.Acquire(env.Context()))
}

func (env *testEnv) requireGranted(result <-chan rxlock.Acquired) *rxlock.Hold {
	env.Helper()
	acquired := mustReceive(env, result)
	require.NoError(env, acquired.Err)
	return acquired.Hold
}

// mustHold acquires env.path with a new client.
func (env *testEnv) mustHold(identity string) *rxlock.Hold {
	env.Helper()
	return env.mustAcquire(env.connect(identity).Mutex(env.path))
}

// enqueueWaiter queues a new client on env.path, behind the holder.
func (env *testEnv) enqueueWaiter(identity string) <-chan rxlock.Acquired {
	env.Helper()
	result := env.connect(identity).Mutex(env.path).Acquire(env.Context())
	env.waitForWaiter()
	return result
}

func (env *testEnv) listContenders() []rxlock.Contender {
	contenders, err := env.client.Mutex(env.path).Contenders(env.Context())
	assert.NoError(env, err)
	return contenders
}

// waitForWaiter waits until env.path has a holder and one waiter.
func (env *testEnv) waitForWaiter() {
	env.Helper()
	require.Eventually(env, func() bool { return len(env.listContenders()) == 2 }, testTimeout, pollInterval, "no waiter")
}

func (env *testEnv) writeFile(name, content string, mode os.FileMode) string {
	env.Helper()
	name = filepath.Join(env.dir, name)
	require.NoError(env, os.WriteFile(name, []byte(content), mode))
	return name
}

// createDoneFile ends the loopUntilDone of the test's scripts.
func (env *testEnv) createDoneFile() { env.writeFile("done", "", 0o644) }

// deleteHolderNode deletes the holder's znode, as an operator would.
func (env *testEnv) deleteHolderNode() {
	env.Helper()
	require.NoError(env, env.connectRaw().Delete(env.path+"/"+env.listContenders()[0].Node, -1))
}

func mustReceive[T any](env *testEnv, values <-chan T) (value T) {
	env.Helper()
	select {
	case value = <-values:
	case <-time.After(testTimeout):
		env.Fatalf("received no value within %v", testTimeout)
	}
	return value
}
