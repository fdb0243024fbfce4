package testenv

import (
	"flag"
	"log"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/zktest"
)

var sharedZooKeeper = zkserver.Share()

// RunMain runs a package's tests, stops the shared ZooKeeper server, and checks for leaked goroutines.
func RunMain(m *testing.M) {
	// The tests mostly wait. The command line is parsed later, and overrides this value.
	if err := flag.Set("test.parallel", "16"); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(sharedZooKeeper.Main(m))
}

// NewEmbedded returns an Env on a new zktest server. Its Dial reaches only that server.
func NewEmbedded(t *testing.T) *Env {
	server := zktest.Start(t)
	env := newEnv(t, server.Addr())
	env.Server = server
	env.Dial = server.Dial
	return env
}

// StartSecondEnsemble returns an Env with the same Ctx and Chroot on another zktest server.
func (env *Env) StartSecondEnsemble() *Env {
	second := NewEmbedded(env.T)
	second.Ctx = env.Ctx
	second.Chroot = env.Chroot
	second.isInBubble = env.isInBubble
	return second
}

// RunOnBothServers runs test as two parallel subtests: on zktest and on real ZooKeeper.
func RunOnBothServers(t *testing.T, test func(*Env)) {
	t.Parallel()
	t.Run("zktest", func(t *testing.T) {
		t.Parallel()
		test(NewEmbedded(t))
	})
	t.Run("zookeeper", func(t *testing.T) {
		t.Parallel()
		test(newEnv(t, sharedZooKeeper.Get(t).Addr()))
	})
}

// RunInBubble runs test on zktest in a synctest bubble, which has a fake clock. A goroutine
// that outlives the test fails it. As in RunOnBothServers, the subtest is named "zktest", so that
// -skip can exclude it.
func RunInBubble(t *testing.T, test func(*Env)) {
	t.Parallel()
	t.Run("zktest", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			env := NewEmbedded(t)
			env.isInBubble = true
			test(env)
		})
	})
}
