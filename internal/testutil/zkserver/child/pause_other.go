//go:build !unix

package child

import "errors"

// Pause fails: this system cannot suspend a process.
func (*Process) Pause() error { return errors.ErrUnsupported }

// Resume fails as Pause does.
func (*Process) Resume() error { return errors.ErrUnsupported }
