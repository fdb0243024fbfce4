package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An op is what a worker does in one cycle.
type op string

const (
	opLock      op = "lock"      // Lock, then Release
	opUnlock    op = "unlock"    // Lock, then Unlock, which does not wait
	opAcquire   op = "acquire"   // receive from Acquire, then Release
	opTry       op = "try"       // TryLock, then Release; ErrBusy does not count as a cycle
	opDo        op = "do"        // Do
	opNested    op = "nested"    // lock, reenter, release both
	opReenter   op = "reenter"   // reenter and release a lock that stays held
	opRead      op = "read"      // every worker reads, except in writePercent of its cycles, through Do
	opReadWrite op = "readwrite" // each client's first worker writes, the others read, through Do
	opSemaphore op = "semaphore" // acquire one of the permits, through Do
	opAll       op = "all"       // acquire several locks at once
	opCommit    op = "commit"    // write one znode under a lock that stays held
	opCommitNew op = "commitnew" // create a new znode under a lock that stays held
)

var ops = []op{opLock, opUnlock, opAcquire, opTry, opDo, opNested, opReenter, opRead, opReadWrite, opSemaphore, opAll, opCommit, opCommitNew}

const (
	defaultPermitCount   = 3
	defaultMultiLockSize = 3
	stateBytes           = 64 // in one opCommit or opCommitNew
)

// A pathPattern selects the path that a worker locks next.
type pathPattern string

const (
	patternFixed       pathPattern = "stay"      // the same one
	patternRoundRobin  pathPattern = "round"     // the next of a ring of existing paths
	patternPartitioned pathPattern = "own"       // the next of a ring of existing paths that no other worker uses
	patternRandom      pathPattern = "random"    // any of the existing paths
	patternFresh       pathPattern = "fresh"     // a path that has never been used
	patternAlternating pathPattern = "alternate" // alternately an existing path and a new one, each used once
)

var pathPatterns = []pathPattern{patternFixed, patternRoundRobin, patternPartitioned, patternRandom, patternFresh, patternAlternating}

// A loadSpec describes the load that one run puts on the servers. The flag -shape gives one.
type loadSpec struct {
	op               op
	clientCount      int // sessions
	workersPerClient int // on each client
	lockCount        int // paths, assigned to the workers round-robin
	pattern          pathPattern
	holdDuration     time.Duration // length of the critical section
	subscriberCount  int           // to the events of the first lock; rxlock only
	cacheTTL         time.Duration // for WithCaching, if above 0; rxlock only
	usesDialect      bool          // whether a semaphore or a read-write lock uses Curator's dialect; rxlock only
	writeInterval    time.Duration // if above 0, one more client writes the first lock at this interval
	writePercent     int           // with opRead, the probability that a cycle is a write
	permitCount      int           // with opSemaphore
	multiLockSize    int           // with opAll, the locks that one cycle acquires
}

func (s loadSpec) countWorkers() int { return s.clientCount * s.workersPerClient }

// countPeriodicWriters returns the number of clients, each with one worker, that writeInterval adds.
func (s loadSpec) countPeriodicWriters() int {
	if s.writeInterval > 0 {
		return 1
	}
	return 0
}

// isPeriodicWriter reports whether workerIndex is the worker that writes every writeInterval.
func (s loadSpec) isPeriodicWriter(workerIndex int) bool { return workerIndex >= s.countWorkers() }

func (s loadSpec) hasReaders() bool { return s.op == opRead || s.op == opReadWrite }

// isReader reports whether the worker at workerIndex acquires the read lock, in the cycles that
// are not writes in the job's writeSchedule.
func (s loadSpec) isReader(workerIndex int) bool {
	return !s.isPeriodicWriter(workerIndex) && (s.op == opRead || s.op == opReadWrite && workerIndex%s.workersPerClient != 0)
}

// usesEachPathOnce reports whether every cycle is its client's first use of a path.
func (s loadSpec) usesEachPathOnce() bool {
	return s.pattern == patternFresh || s.pattern == patternAlternating
}

// listExistingPaths returns the lock paths below root that must exist before the run. Those of
// opAll are included, or else the server would delete a slow library's empty containers between
// two of its cycles.
func (s loadSpec) listExistingPaths(root string) (paths []string) {
	for lock := range s.lockCount {
		path := getLockPath(root, lock)
		switch {
		case s.pattern == patternFresh:
		case s.op == opAll:
			paths = append(paths, s.listMultiLockPaths(path)...)
		case s.pattern != patternFixed:
			paths = append(paths, path)
		}
	}
	return paths
}

// listMultiLockPaths returns the paths that opAll acquires instead of path.
func (s loadSpec) listMultiLockPaths(path string) []string {
	paths := make([]string, s.multiLockSize)
	for i := range paths {
		paths[i] = path + "-" + strconv.Itoa(i)
	}
	return paths
}

// countRampUpGrants returns how many grants a worker needs to reach steady state.
func (s loadSpec) countRampUpGrants() int {
	if s.pattern == patternPartitioned {
		return s.lockCount / s.countWorkers()
	}
	return 1
}

// getSampleLimit returns the maximum number of waits that one worker keeps.
func (s loadSpec) getSampleLimit() int { return max(16_384/s.countWorkers(), 128) }

// getStatePath returns the znode that opCommit writes while it holds the lock at path.
// opCommitNew appends a number to it.
func getStatePath(path string) string { return path + "-state" }

func getLockPath(root string, lock int) string { return root + "/" + strconv.Itoa(lock) }

// parseLoadSpec parses settings such as "clients=3,workers=10,hold=1ms". The defaults are
// one worker on one lock.
func parseLoadSpec(text string) (loadSpec, error) {
	s := loadSpec{op: opDo, clientCount: 1, workersPerClient: 1, lockCount: 1, pattern: patternFixed}
	for _, setting := range splitList(text) {
		key, value, _ := strings.Cut(setting, "=")
		if err := s.applySetting(strings.TrimSpace(key), strings.TrimSpace(value)); err != nil {
			return loadSpec{}, fmt.Errorf("shape setting %q: %w", setting, err)
		}
	}
	if s.pattern == patternFresh {
		s.lockCount = s.countWorkers()
	}
	if s.op == opSemaphore {
		s.permitCount = cmp.Or(s.permitCount, defaultPermitCount)
	}
	if s.op == opAll {
		s.multiLockSize = cmp.Or(s.multiLockSize, defaultMultiLockSize)
	}
	return s, s.validate()
}

func (s loadSpec) validate() error {
	switch {
	case (s.op == opReenter || s.op == opCommit || s.op == opCommitNew) && (s.pattern != patternFixed || s.lockCount < s.countWorkers()):
		return fmt.Errorf("op=%s never releases its lock, so it needs walk=stay and a lock for each worker", s.op)
	case s.pattern == patternPartitioned && s.lockCount%s.countWorkers() != 0:
		return fmt.Errorf("walk=own needs the same number of locks for each worker, but locks=%d is not a multiple of %d workers", s.lockCount, s.countWorkers())
	case s.writeInterval > 0 && (s.op != opRead || s.pattern != patternFixed):
		return fmt.Errorf("writer needs op=read and walk=stay, not op=%s and walk=%s", s.op, s.pattern)
	case s.pattern == patternAlternating && s.lockCount < s.countWorkers():
		return fmt.Errorf("walk=alternate needs an existing path for each worker, but locks=%d is less than %d workers", s.lockCount, s.countWorkers())
	case s.writePercent > 0 && s.op != opRead:
		return fmt.Errorf("writepercent needs op=read, not op=%s", s.op)
	case s.permitCount > 0 && s.op != opSemaphore:
		return fmt.Errorf("permits needs op=semaphore, not op=%s", s.op)
	case s.multiLockSize > 0 && s.op != opAll:
		return fmt.Errorf("parts needs op=all, not op=%s", s.op)
	case s.usesDialect && s.op != opSemaphore && !s.hasReaders():
		return fmt.Errorf("dialect needs op=semaphore, read or readwrite, not op=%s", s.op)
	case s.cacheTTL > 0 && s.op == opSemaphore:
		return errors.New("a semaphore cannot be cached")
	default:
		return nil
	}
}

func (s *loadSpec) applySetting(key, value string) (err error) {
	switch key {
	case "op":
		s.op, err = parseChoice(op(value), ops)
	case "walk":
		s.pattern, err = parseChoice(pathPattern(value), pathPatterns)
	case "clients":
		s.clientCount, err = parsePositiveInt(value)
	case "workers":
		s.workersPerClient, err = parsePositiveInt(value)
	case "locks":
		s.lockCount, err = parsePositiveInt(value)
	case "subscribers":
		s.subscriberCount, err = parsePositiveInt(value)
	case "permits":
		s.permitCount, err = parsePositiveInt(value)
	case "parts":
		s.multiLockSize, err = parsePositiveInt(value)
	case "writepercent":
		s.writePercent, err = parsePercent(value)
	case "hold":
		s.holdDuration, err = parseDuration(value)
	case "cache":
		s.cacheTTL, err = parseDuration(value)
	case "dialect":
		s.usesDialect, err = strconv.ParseBool(value)
	case "writer":
		s.writeInterval, err = parseDuration(value)
	default:
		err = errors.New("the settings are op, clients, workers, locks, walk, hold, cache, dialect, permits, parts, writepercent, writer and subscribers")
	}
	return err
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if d < 0 {
		return 0, fmt.Errorf("duration %v is negative", d)
	}
	return d, err
}

func parsePositiveInt(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("expected a whole number above 0, got %q", text)
	}
	return n, nil
}

func parsePercent(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > 100 {
		return 0, fmt.Errorf("expected a whole number from 0 to 100, got %q", text)
	}
	return n, nil
}

func parseChoice[T ~string](value T, choices []T) (T, error) {
	if !slices.Contains(choices, value) {
		return "", fmt.Errorf("%q is not one of %v", value, choices)
	}
	return value, nil
}

// splitList splits at commas, and drops spaces and empty items.
func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
