package contender

import (
	"errors"
	"fmt"
)

// ErrIncompatible means that two users of a path would not exclude each other.
var ErrIncompatible = errors.New("incompatible use of the path")

// A Mode is what a znode queues for: [Exclusive], [Shared], or permits of a semaphore.
// Mode(n) is one of n permits, and [Mode.WithWeight] gives several.
type Mode int32

// The modes of a mutex and of a read lock.
const (
	Exclusive Mode = 0
	Shared    Mode = -1
)

// MaxPermits is the largest permit count.
const MaxPermits = 10_000

// permitBits is how many low bits of a semaphore's Mode are its permit count. The rest is its
// weight less 1.
const permitBits = 15

// Permits returns the permit count of a semaphore's mode, and otherwise 0.
func (m Mode) Permits() int { return int(max(m, 0) & (1<<permitBits - 1)) }

// Weight returns how many permits a znode of a semaphore's mode takes, and otherwise 1.
func (m Mode) Weight() int { return int(max(m, 0)>>permitBits) + 1 }

// WithWeight returns the mode that takes weight permits of the semaphore m.
func (m Mode) WithWeight(weight int) Mode { return Mode(m.Permits()) | Mode(weight-1)<<permitBits }

func (m Mode) String() string {
	switch {
	case m == Exclusive:
		return "a mutex"
	case m == Shared:
		return "a read lock"
	case m.Weight() > 1:
		return fmt.Sprintf("%d permits of a semaphore of %d", m.Weight(), m.Permits())
	}
	return fmt.Sprintf("a semaphore of %d", m.Permits())
}

// Covers reports whether a hold of mode m also serves as one of mode inner.
func (m Mode) Covers(inner Mode) bool {
	if m.Permits() > 0 {
		return m.Permits() == inner.Permits() && m.Weight() >= inner.Weight()
	}
	return m == inner || m == Exclusive && inner == Shared
}

// Excludes reports whether m and other never hold together, however many permits are free.
func (m Mode) Excludes(other Mode) bool {
	return m == Exclusive || other == Exclusive || (m == Shared) != (other == Shared)
}
