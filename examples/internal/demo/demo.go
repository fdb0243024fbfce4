// Package demo is the main function that the examples share.
package demo

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/rxlock/rxlock/zktest"
)

// An Example runs against servers, a list such as rxlock.Connect takes, and
// logs its progress to out. An interrupt cancels its context.
type Example func(ctx context.Context, servers string, out *log.Logger) error

// Main runs example on the ZooKeeper that the -servers flag names, or else on
// an embedded one. It exits with status 1 if the example fails.
func Main(example Example) {
	servers := flag.String("servers", "", "ZooKeeper `list`, such as zk1:2181,zk2:2181/chroot (default: an embedded server)")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if err := run(example, *servers); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(example Example, servers string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if servers == "" {
		srv, err := zktest.New()
		if err != nil {
			return err
		}
		defer srv.Close()
		servers = srv.Addr()
		fmt.Println("Running on the embedded in-memory server. Use -servers for a real ZooKeeper.")
	}
	return example(ctx, servers, log.New(os.Stdout, "", log.Ltime|log.Lmicroseconds))
}
