package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/rxlock/rxlock"
)

var stopFuncs = map[string]func() error{} // of the members of Spread, by path

func init() {
	newSASLOption = func(user, password string) rxlock.Option { return rxlock.WithSASL(rxlock.SASLDigest(user, password)) }
	laterCommands["spread"] = startSpread
	laterCommands["stop-spread"] = func(_ context.Context, _ *rxlock.Client, path string, _ []string) (string, error) {
		return "", stopFuncs[path]()
	}
}

// startSpread implements peers.ReleaseClient.StartSpread. args is markerDirectory and the shards.
func startSpread(ctx context.Context, client *rxlock.Client, path string, args []string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() {
		result <- rxlock.Spread(ctx, client, path, args[1:], func(ctx context.Context, shard string, _ *rxlock.Hold) error {
			marker := filepath.Join(args[0], rxlock.PathEscape(shard))
			if err := os.Mkdir(marker, 0o700); err != nil {
				return err
			}
			<-ctx.Done()
			return os.Remove(marker)
		})
	}()
	stopFuncs[path] = func() error {
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
	return "", nil
}
