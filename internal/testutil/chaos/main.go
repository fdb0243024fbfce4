//go:build unix

// Command chaos runs rxlock clients, each in its own process, against a real ensemble of three
// servers, while it kills, pauses and partitions both clients and servers.
//
// A hold lasts from its grant to the last time that Check passed. The run fails if porcupine finds
// that holds overlap or tokens are out of order, if a store that checks tokens loses an update, if
// a client crashes or gets an unexpected error, if grants stop, or if a znode remains at the end.
//
// Some clients cache their znodes, and writers also increment a counter znode with Commit. The run
// fails if that counter loses an update or accepts a write after a later holder's, and if there was
// no cached grant or no commit.
//
// Each client has enough workers to form batches: of writers, of readers and writers, and of
// permits, also with weights and with two permit counts on one path. Tight loops use up the tokens
// of cached znodes. The run fails if more permits are taken than the count of any holder, and if a
// kind of sharing did not occur.
//
// Each client is also a member of one shard group, with its own capacity, and the list of shards
// keeps changing. The run fails if a shard ever has two owners, if a shard's hold is released before
// its work has returned, or if the shards of the last list are not all owned, in balance, at the end.
//
// The servers write snapshots often, and restart from them. The run fails if a restarted server
// omits an ephemeral znode from its parent's listing, if the servers' trees differ at the end, or if
// one cannot start from its data. Two clients have clocks that run slow by the documented bound.
//
// Clients can also run Curator, kazoo and an earlier release on rxlock's paths; peerWorker defines
// their holds. The run fails unless each hands over to and from rxlock in each of its modes. In a
// comparison, rxlock, Curator and zk.Lock have paths of their own, and their overlaps are measured.
//
// The arguments name the configurations to run in turn: see listConfigurations. Each lasts for the
// duration of -for, and then until each of its faults has occurred; it fails if one does not.
//
// The seed determines the order and duration of the faults and the workers' choices, but not how
// the processes interleave, and so not always the faults' targets.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

func main() {
	runAsClientIfRequested()
	duration := flag.Duration("for", time.Minute, "how long to inject faults in each configuration, such as 90s or 20m")
	seed := flag.Uint64("seed", 0, "seed for the faults and the workers' choices (default random)")
	currentHome := flag.String("current-home", "bin/zookeeper", "the directory in which a current ZooKeeper is unpacked")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: chaos [flags] [configuration ...]\nconfigurations (default all):", listNames(listConfigurations("")))
		flag.PrintDefaults()
	}
	flag.Parse()
	if *seed == 0 {
		*seed = uint64(rand.Uint32())
	}
	configs, err := selectConfigurations(listConfigurations(*currentHome), flag.Args())
	if err == nil {
		err = runConfigurations(configs, *duration, *seed)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

// runConfigurations runs configs in turn, until one fails.
func runConfigurations(configs []configuration, duration time.Duration, seed uint64) error {
	if duration <= 0 {
		return fmt.Errorf("-for is %v, expected a positive duration", duration)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	outputDirectory, err := os.MkdirTemp("", "slowclock")
	if err != nil {
		return err
	}
	defer os.RemoveAll(outputDirectory)
	program, err := buildSlowClockProgram(ctx, outputDirectory)
	if err != nil {
		return err
	}
	for _, config := range configs {
		config.slowClockProgram = program
		fmt.Printf("== %s: %d clients of %d workers, %v sessions, seed %d\n", config.name, config.clientCount, len(config.workload.specs), sessionTimeout, seed)
		result, err := config.run(ctx, config, duration, seed)
		if err != nil {
			return fmt.Errorf("%s: %w", config.name, err)
		}
		fmt.Printf("PASS: %s: %s\n\n", config.name, result)
	}
	return nil
}

// runExpectingNoViolation fails if any guarantee is violated.
func runExpectingNoViolation(ctx context.Context, config configuration, duration time.Duration, seed uint64) (result string, err error) {
	chaos, err := runChaos(ctx, config, duration, seed, os.Stdout)
	chaos.printSummary()
	return "no overlap, no permit count exceeded, tokens in order, no lost update, no late commit, one owner for each shard, equal replicas, no node left", err
}

// runComparison prints the overlaps of each library. It fails if rxlock has one, or no peer has.
func runComparison(ctx context.Context, config configuration, duration time.Duration, seed uint64) (result string, err error) {
	chaos, err := runChaos(ctx, config, duration, seed, os.Stdout)
	chaos.printSummary()
	table := chaos.checker.measureOverlaps()
	fmt.Printf("\n%v\n\n", table)
	if err != nil {
		return "", err
	}
	return "a peer has an overlap, and rxlock has none", table.checkOverlaps()
}

// runExpectingOverlap runs until the first violation, and fails unless two holds have overlapped by then.
func runExpectingOverlap(ctx context.Context, config configuration, _ time.Duration, seed uint64) (result string, err error) {
	chaos, err := runChaos(ctx, config, coverageTimeout, seed, os.Stdout)
	// Another check may have ended the run before the last events of the histories were checked.
	for path, h := range chaos.checker.histories {
		if _, violation := h.checkBefore(readClock()); violation != nil && strings.Contains(violation.Error(), "overlaps") {
			return fmt.Sprintf("an overlap is reported, as expected: %s: %v", path, violation), nil
		}
	}
	if err != nil && strings.Contains(err.Error(), "two owners") {
		return fmt.Sprint("an overlap is reported, as expected: ", err), nil
	}
	return "", errors.Join(errors.New("no overlap was reported, expected one"), err)
}
