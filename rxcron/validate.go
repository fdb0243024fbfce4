package rxcron

import (
	"fmt"

	"github.com/rxlock/rxlock"
)

// validateArguments lets a constructor reject bad input, for which gocron would skip
// each tick without an error.
func validateArguments(client *rxlock.Client, path string) error {
	if client == nil {
		return fmt.Errorf("rxcron: %w: client is nil", rxlock.ErrInvalidArgument)
	}
	return rxlock.CheckPath(path)
}
