package integration

import (
	"flag"
	"log"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const (
	// testTimeout bounds each wait for an event that must occur. Only a failing test reaches it.
	testTimeout = 45 * time.Second
	// longSessionTimeout exceeds any scheduling delay on a loaded machine, and any outage in these
	// tests that a hold must survive.
	longSessionTimeout = 30 * time.Second
	// shortSessionTimeout is for clients whose session expiry a test waits for.
	shortSessionTimeout = 6 * time.Second
	// maxPromptLatency bounds an operation that must not wait for a heartbeat or a timeout of a
	// client with longSessionTimeout.
	maxPromptLatency = 3 * time.Second
	// observationPeriod is how long a test waits for an event that must not occur.
	observationPeriod = 300 * time.Millisecond
)

// withoutContainerSweep keeps a server from deleting empty containers, so that every deletion is a
// client's.
var withoutContainerSweep = zkserver.WithJVMFlags("-Dznode.container.checkIntervalMs=3600000")

var sharedServer = zkserver.Share(zkserver.WithTick(250*time.Millisecond), zkserver.WithConfig("maxSessionTimeout=60000"), withoutContainerSweep)

func TestMain(m *testing.M) {
	if servers := os.Getenv(holderEnv); servers != "" {
		if err := runHolder(servers, os.Args[1:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	// These tests mostly wait, so the default of one per core is far too low. But all of them at
	// once delay a reply on two cores by more than shortSessionTimeout. The command line is parsed
	// later, and overrides this.
	if err := flag.Set("test.parallel", "20"); err != nil {
		log.Fatal(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	net.DefaultResolver = stubResolver
	goleak.VerifyTestMain(sharedServer.Main(sharedEnsemble.Main(sharedSASLServer.Main(m))))
}
