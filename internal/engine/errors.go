package engine

import (
	"context"
	"fmt"

	"github.com/rxlock/rxlock/lockflow"
)

// The errors of a wait that reaches [Request.Deadline] or [Spec.MaxWait].
var (
	ErrResponseTimeout = fmt.Errorf("no response from ZooKeeper in time: %w", context.DeadlineExceeded)
	ErrMaxWaitExceeded = fmt.Errorf("%w, and the timeout of WithMaxWait has elapsed", lockflow.ErrBusy)
)

// ErrPartLost withdraws the wait of [Engine.AcquirePipeline] after the loss of an earlier hold.
var ErrPartLost = fmt.Errorf("%w: the multi-lock has lost an earlier lock, and starts again", context.Canceled)

// A PathError has the fields of the public error type, so a pointer to it converts to that type
// with no allocation. See [Constructors].
type PathError struct {
	Path string
	Err  error
}

// wrapPathError adds path to err. It returns nil if err is nil.
func (e *Engine) wrapPathError(path string, err error) error {
	if err == nil {
		return nil
	}
	return e.cfg.Constructors.ConvertPathError(&PathError{Path: path, Err: err})
}
