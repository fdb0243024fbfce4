//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/rxlock/rxlock"
)

// Each list is a random subset of shardNameCount names, with at least minShardCount.
const (
	shardNameCount = 24
	minShardCount  = 16
)

// A listWriter changes the group's list of shards. Its client is no member, and has no proxy.
type listWriter struct {
	client  *rxlock.Client
	checker *shardChecker
	rng     *rand.Rand
}

func newListWriter(addrs []string, seed uint64, checker *shardChecker, authOptions []rxlock.Option) (*listWriter, error) {
	client, err := rxlock.Connect(context.Background(), strings.Join(addrs, ","), append(authOptions, rxlock.WithLogger(nil))...)
	if err != nil {
		return nil, err
	}
	return &listWriter{client: client, checker: checker, rng: rand.New(rand.NewPCG(seed, math.MaxUint64))}, nil
}

func (w *listWriter) close() { w.client.Close() }

// changeList stores a random list. It retries after an error that a fault can cause.
func (w *listWriter) changeList(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	var shards []string
	for _, i := range w.rng.Perm(shardNameCount)[w.rng.IntN(shardNameCount-minShardCount+1):] {
		shards = append(shards, fmt.Sprint("shard-", i))
	}
	for {
		switch err := w.client.ShardGroup(groupPath).SetShards(ctx, shards); {
		case err == nil:
			w.checker.setList(shards)
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("cannot set the list of shards: %w", context.Cause(ctx))
		case !errors.Is(err, rxlock.ErrLost) && !errors.Is(err, rxlock.ErrOutcomeUnknown):
			return err
		}
	}
}

// changeListRepeatedly calls changeList at random intervals until ctx ends.
func (w *listWriter) changeListRepeatedly(ctx context.Context) error {
	for sleepFor(ctx, randomDuration(w.rng, 2*sessionTimeout)) {
		if err := w.changeList(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}
