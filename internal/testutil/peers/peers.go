// Package peers runs the lock recipes of Curator and kazoo, as Debian packages
// them, zk.Lock, and the releases of rxlock, in child processes.
//
// A process reads one command per line, with tab-separated fields. The first field of a command and
// of its response is the peer's id. The response's second field is the status: "ok", "busy" or
// "failed". A value or an error message may follow. A peer that has not had the command "connect"
// uses the session of peer 0.
package peers

import (
	"errors"
	"strconv"
	"time"
)

var (
	// ErrBusy means that the lock was not granted within the timeout.
	ErrBusy = errors.New("the peer timed out waiting for the lock")
	// ErrExited means that the peer's process has exited, or was killed because it did not respond.
	ErrExited = errors.New("the process has exited")
)

// Kind selects a recipe.
type Kind string

// The recipes, with their names in Curator and kazoo. The first release of rxlock supports Mutex,
// Multi, Read and Permit, and zk.Lock only Mutex. The path of Multi is those of its mutexes, joined
// by commas.
const (
	Mutex               Kind = "mutex"           // InterProcessMutex; Lock
	Multi               Kind = "multi"           // InterProcessMultiLock; none in kazoo
	Read                Kind = "read"            // InterProcessReadWriteLock; ReadLock
	Write               Kind = "write"           // InterProcessReadWriteLock; WriteLock
	Election            Kind = "election"        // LeaderLatch; Election
	SemaphoreMutex      Kind = "semaphore-mutex" // InterProcessSemaphoreMutex
	DeprecatedSemaphore Kind = "old-semaphore"   // the deprecated InterProcessSemaphore, with two leases
)

// Permit returns the Kind of a semaphore with permitCount permits: InterProcessSemaphoreV2 in
// Curator, and Semaphore in kazoo.
func Permit(permitCount int) Kind { return Kind(strconv.Itoa(permitCount)) }

// A Peer is one thread of another library. Its methods must not be called concurrently. The data of
// its znodes is "curator" or "kazoo", except that Curator's Mutex, Read and Write are revocable,
// and so have empty data.
type Peer struct {
	library   *Library
	id        string
	responses chan string
}

// A SessionConfig is the parameters of a ZooKeeper session.
type SessionConfig struct {
	Servers string // comma-separated
	Timeout time.Duration
	// The credentials for SASL's DIGEST-MD5, or empty. zk.Lock and the first release do not support it.
	User, Password string
}

// Connect gives the peer a session of its own. It first closes the peer's previous one, and
// discards its holds.
func (p *Peer) Connect(config SessionConfig) error {
	return p.sendCommand(0, "connect", config.Servers, strconv.FormatInt(config.Timeout.Milliseconds(), 10), config.User, config.Password)
}

// Lock acquires the lock at path, or returns ErrBusy after timeout.
func (p *Peer) Lock(kind Kind, path string, timeout time.Duration) error {
	return p.sendCommand(timeout, "lock", path, string(kind), strconv.FormatInt(timeout.Milliseconds(), 10))
}

// Unlock releases the lock that the peer holds at path.
func (p *Peer) Unlock(path string) error { return p.sendCommand(0, "unlock", path) }

// IsHoldValid reports whether the peer's library still considers its hold at path valid. A release
// of rxlock calls Hold.Check. Curator and zk.Lock report false after any disconnect or expiry since
// the call of Lock. kazoo does not support it.
func (p *Peer) IsHoldValid(path string) (bool, error) {
	value, err := p.sendQuery(0, "check", path)
	if err != nil {
		return false, err
	}
	return strconv.ParseBool(value)
}

// Token returns the token of the hold at path. Only a release of rxlock supports it.
func (p *Peer) Token(path string) (int64, error) {
	value, err := p.sendQuery(0, "token", path)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(value, 10, 64)
}

// GetNodePath returns the path of the znode of a Curator or kazoo peer's hold at path. It supports
// Mutex, Read and Write, and Curator's Permit.
func (p *Peer) GetNodePath(path string) (string, error) { return p.sendQuery(0, "node", path) }

// GetLeader returns the data of the first contender at path, as read by the recipe for kind; for
// Curator's Mutex, that is LeaderSelector. The data must not contain a newline.
func (p *Peer) GetLeader(kind Kind, path string) (string, error) {
	return p.sendQuery(0, "leader", path, string(kind))
}

// Downgrade downgrades the write lock that a Curator peer holds at path to a read lock.
func (p *Peer) Downgrade(path string) error { return p.sendCommand(0, "downgrade", path) }

// Revoke requests revocation from the holder of the lock at path. kazoo does not support it.
func (p *Peer) Revoke(path string) error { return p.sendCommand(0, "revoke", path) }

// WaitForRevocation waits for a revocation request for the lock that the peer holds at path.
func (p *Peer) WaitForRevocation(path string) error { return p.sendCommand(0, "await-revoke", path) }

// AddPattern adds pattern to a kazoo peer's extra_lock_patterns. Call it before the first Lock.
func (p *Peer) AddPattern(pattern string) error { return p.sendCommand(0, "add-pattern", pattern) }
