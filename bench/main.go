// Command bench compares rxlock with zk.Lock and Curator on the same real
// ZooKeeper servers, and with etcd's mutex, redsync and rueidislock for reference.
//
// The libraries run alternately, for several rounds. Each run has new sessions and
// paths, and is measured only in its steady state. The command fails if a lock
// ever has too many holders. It prints a summary, and then the details. Run it
// with -h for its flags and workloads.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parseConfig(args, stderr)
	if err != nil {
		return err
	}
	pool, err := newServerPool()
	if err != nil {
		return err
	}
	defer pool.close()
	b := &bench{config: c, serverPool: pool, progress: stderr, startTime: time.Now(), isWarmedUp: make(map[backend]bool)}

	var details bytes.Buffer
	var all []result
	for _, setup := range c.setups {
		var results []result
		results, err = b.runSetup(ctx, setup, &details)
		all = append(all, results...)
		if err != nil {
			break
		}
	}
	// The results from before a failure are printed too.
	writeSummary(stdout, all)
	reportRoundTrips(stdout, all)
	reportMethod(stdout, c.roundCount, c.runDuration)
	if _, errWrite := details.WriteTo(stdout); err != nil || errWrite != nil {
		return errors.Join(err, errWrite)
	}
	if c.cpuProfileFile != "" {
		err = b.profiler.save(c.cpuProfileFile)
	}
	if c.chartFile != "" {
		err = errors.Join(err, drawChart(c.chartFile, all))
	}
	return err
}
