//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// A library is the implementation of a worker's lock. All but libraryRxlock are peers.
type library string

const (
	libraryRxlock  library = "rxlock"
	libraryRelease library = "release a046116"
	libraryCurator library = "Curator"
	libraryKazoo   library = "kazoo"
	libraryZKLock  library = "zk.Lock"
)

// hasContract reports whether l promises increasing tokens, and to notify a holder before the next grant.
func (l library) hasContract() bool { return l == libraryRxlock || l == libraryRelease }

// A lockMode is a way to hold a lock.
type lockMode string

const (
	modeExclusive lockMode = "writer"
	modeShared    lockMode = "reader"
	modePermit    lockMode = "permit"
)

// A permitRequest is what a worker with modePermit requests. It is zero for the other modes.
type permitRequest struct{ weight, permitCount int }

// A loadPattern is the timing of a worker's holds.
type loadPattern int

const (
	patternBrief     loadPattern = iota // short holds and short pauses, so that faults coincide with handovers
	patternSlow                         // holds of up to seconds, so that faults occur during them
	patternBursty                       // bursts of short holds between long pauses, so that caching takes effect
	patternTightLoop                    // like patternBursty with no work in a hold, so that cached znodes use up their tokens
	patternLong                         // holds of several session timeouts, so that a holder outlasts the expiry of its session
)

func (p loadPattern) chooseHoldDuration(rng *rand.Rand) time.Duration {
	switch p {
	case patternSlow:
		return randomDuration(rng, sessionTimeout)
	case patternLong:
		return 2*sessionTimeout + randomDuration(rng, 2*sessionTimeout)
	default:
		return randomDuration(rng, 2*time.Millisecond)
	}
}

// A workerSpec is the configuration of one worker. A client has one worker for each spec of its
// workload whose library it runs.
type workerSpec struct {
	library library
	path    string
	mode    lockMode
	pattern loadPattern
	permitRequest
	dialect rxlock.Dialect // of rxlock's lock; zero for none
	recipe  peers.Kind     // of a peer's lock
}

// workerSpecs are the workers of soloWorkload.
// A client has more waiters on most paths than can hold together, so that they form batches.
var workerSpecs = slices.Concat(
	newWriterSpecs(3, "/chaos/mutex", patternBrief),
	newWriterSpecs(5, "/chaos/rw", patternBrief),
	newReaderSpecs(5, "/chaos/rw", patternBrief),
	newPermitSpecs(6, "/chaos/semaphore", patternBrief, permitRequest{weight: 1, permitCount: 3}),
	newPermitSpecs(5, "/chaos/weights", patternBrief, permitRequest{weight: 2, permitCount: 4}),
	newPermitSpecs(1, "/chaos/weights", patternBrief, permitRequest{weight: 1, permitCount: 4}),
	newWriterSpecs(1, "/chaos/weights", patternBrief), // the tokens of permits lie between its tokens
	newPermitSpecs(2, "/chaos/counts", patternBrief, permitRequest{weight: 1, permitCount: 2}),
	newPermitSpecs(3, "/chaos/counts", patternBrief, permitRequest{weight: 1, permitCount: 4}),
	newPermitSpecs(1, "/chaos/counts", patternBrief, permitRequest{weight: 3, permitCount: 4}),
	newWriterSpecs(2, "/chaos/slow/mutex", patternSlow),
	newWriterSpecs(2, "/chaos/slow/rw", patternSlow),
	newReaderSpecs(1, "/chaos/slow/rw", patternSlow),
	newPermitSpecs(1, "/chaos/slow/semaphore", patternSlow, permitRequest{weight: 1, permitCount: 3}),
	newPermitSpecs(1, "/chaos/slow/semaphore", patternSlow, permitRequest{weight: 2, permitCount: 5}),
	newWriterSpecs(1, "/chaos/bursty/mutex", patternBursty),
	newWriterSpecs(1, "/chaos/bursty/rw", patternBursty),
	newReaderSpecs(3, "/chaos/bursty/rw", patternBursty),
	newWriterSpecs(1, "/chaos/loop", patternTightLoop), // listReserves requires that it is the only one
)

func newWriterSpecs(workerCount int, path string, pattern loadPattern) []workerSpec {
	return slices.Repeat([]workerSpec{{library: libraryRxlock, path: path, mode: modeExclusive, pattern: pattern}}, workerCount)
}

func newReaderSpecs(workerCount int, path string, pattern loadPattern) []workerSpec {
	return slices.Repeat([]workerSpec{{library: libraryRxlock, path: path, mode: modeShared, pattern: pattern}}, workerCount)
}

func newPermitSpecs(workerCount int, path string, pattern loadPattern, request permitRequest) []workerSpec {
	return slices.Repeat([]workerSpec{{library: libraryRxlock, path: path, mode: modePermit, pattern: pattern, permitRequest: request}}, workerCount)
}

// setDialect returns the specs of all groups, with dialect.
func setDialect(dialect rxlock.Dialect, groups ...[]workerSpec) []workerSpec {
	specs := slices.Concat(groups...)
	for i := range specs {
		specs[i].dialect = dialect
	}
	return specs
}

// newPeerSpec returns the spec of a reader if recipe is peers.Read, and otherwise of a writer.
func newPeerSpec(l library, recipe peers.Kind, path string, pattern loadPattern) workerSpec {
	spec := workerSpec{library: l, recipe: recipe, path: path, mode: modeExclusive, pattern: pattern}
	if recipe == peers.Read {
		spec.mode = modeShared
	}
	return spec
}

func newPeerPermitSpec(l library, permitCount int, path string, pattern loadPattern) workerSpec {
	request := permitRequest{weight: 1, permitCount: permitCount}
	return workerSpec{library: l, recipe: peers.Permit(permitCount), path: path, mode: modePermit, pattern: pattern, permitRequest: request}
}

// listLockPaths returns the distinct paths of specs.
func listLockPaths(specs []workerSpec) (paths []string) {
	for _, p := range specs {
		if !slices.Contains(paths, p.path) {
			paths = append(paths, p.path)
		}
	}
	return paths
}

// formatCounterPath returns the path of the counter znode for lockPath. Its parent is the root.
func formatCounterPath(lockPath string) string {
	return "/counter" + strings.ReplaceAll(lockPath, "/", "-")
}

// A workerID identifies a worker by its clientSpec.ID and its index in the workload's specs.
type workerID struct{ client, index int }

func (w workerID) String() string { return fmt.Sprintf("client %d worker %d", w.client, w.index) }
