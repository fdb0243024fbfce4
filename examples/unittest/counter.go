package unittest

import (
	"context"
	"errors"
	"strconv"

	"github.com/rxlock/rxlock"
)

const counterPath = "/rxlock-examples/invoice-number"

// AllocateNumber increments a counter in ZooKeeper, and returns its new value.
func AllocateNumber(ctx context.Context, client *rxlock.Client) (number int, err error) {
	err = client.Mutex(counterPath+"-lock").Do(ctx, func(ctx context.Context, hold *rxlock.Hold) error {
		previous, err := readCounter(ctx, client)
		if err != nil {
			return err
		}
		number = previous + 1
		// The write may have been applied, so repeat it with the same value: reading the counter
		// again could skip a number.
		for {
			err := hold.Commit(ctx, rxlock.Put(counterPath, []byte(strconv.Itoa(number))))
			if !errors.Is(err, rxlock.ErrOutcomeUnknown) {
				return err
			}
		}
	})
	return number, err
}

func readCounter(ctx context.Context, client *rxlock.Client) (int, error) {
	data, err := client.Get(ctx, counterPath)
	if errors.Is(err, rxlock.ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(data))
}
