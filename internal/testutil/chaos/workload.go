//go:build unix

package main

import (
	"fmt"
	"slices"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// A workload is the workers of a run.
type workload struct {
	name  string
	specs []workerSpec
	// peerSets has the libraries that a client runs beside rxlock. The clients take the sets in turn.
	peerSets [][]library
	// isComparison means that each library has paths of its own, on which its overlaps are measured.
	// Otherwise rxlock is on every path, and any overlap is a violation.
	isComparison bool
}

var (
	soloWorkload = workload{name: "solo", specs: workerSpecs, peerSets: [][]library{nil}}

	interopWorkload = workload{
		name:     "interop",
		specs:    slices.Concat(noDialectSpecs, releaseSpecs, curatorSpecs, kazooSpecs),
		peerSets: [][]library{{libraryCurator}, {libraryKazoo}, {libraryRelease}},
	}

	comparisonWorkload = workload{
		name:         "comparison",
		specs:        newComparisonSpecs(),
		peerSets:     [][]library{{libraryCurator, libraryZKLock}},
		isComparison: true,
	}
)

func findWorkload(name string) (workload, error) {
	var names []string
	for _, w := range []workload{soloWorkload, interopWorkload, comparisonWorkload} {
		if w.name == name {
			return w, nil
		}
		names = append(names, w.name)
	}
	return workload{}, fmt.Errorf("unknown workload %q, expected one of %q", name, names)
}

func (w workload) listPeerLibraries(slotIndex int) []library {
	return w.peerSets[slotIndex%len(w.peerSets)]
}

// noDialectSpecs are rxlock's workers on the paths of the earlier release and of Curator's mutex.
// They are fewer than workerSpecs, so that the peers get a large share of the grants.
var noDialectSpecs = slices.Concat(
	newWriterSpecs(2, "/chaos/mutex", patternBrief),
	newWriterSpecs(2, "/chaos/rw", patternBrief),
	newReaderSpecs(1, "/chaos/rw", patternBrief),
	newPermitSpecs(4, "/chaos/semaphore", patternBrief, permitRequest{weight: 1, permitCount: 3}),
	newPermitSpecs(1, "/chaos/weights", patternBrief, permitRequest{weight: 2, permitCount: 4}),
	newWriterSpecs(1, "/chaos/slow/mutex", patternSlow),
	newWriterSpecs(1, "/chaos/slow/rw", patternSlow),
	newPermitSpecs(1, "/chaos/slow/semaphore", patternSlow, permitRequest{weight: 1, permitCount: 2}),
	newWriterSpecs(1, "/chaos/bursty/mutex", patternBursty),
	newReaderSpecs(1, "/chaos/bursty/rw", patternBursty),
)

var releaseSpecs = []workerSpec{
	newPeerSpec(libraryRelease, peers.Mutex, "/chaos/mutex", patternBrief),
	newPeerSpec(libraryRelease, peers.Mutex, "/chaos/rw", patternBrief),
	newPeerSpec(libraryRelease, peers.Read, "/chaos/rw", patternBrief),
	newPeerPermitSpec(libraryRelease, 3, "/chaos/semaphore", patternBrief),
	newPeerPermitSpec(libraryRelease, 4, "/chaos/weights", patternBrief),
	newPeerSpec(libraryRelease, peers.Mutex, "/chaos/slow/mutex", patternSlow),
	newPeerSpec(libraryRelease, peers.Read, "/chaos/slow/rw", patternSlow),
	newPeerPermitSpec(libraryRelease, 2, "/chaos/slow/semaphore", patternSlow),
	newPeerSpec(libraryRelease, peers.Mutex, "/chaos/bursty/rw", patternBursty),
}

var curatorSpecs = slices.Concat(
	[]workerSpec{
		newPeerSpec(libraryCurator, peers.Mutex, "/chaos/mutex", patternBrief),
		newPeerSpec(libraryCurator, peers.Mutex, "/chaos/slow/mutex", patternSlow),
		newPeerSpec(libraryCurator, peers.Mutex, "/chaos/bursty/mutex", patternBursty),
		newPeerSpec(libraryCurator, peers.Write, "/chaos/curator/rw", patternBrief),
		newPeerSpec(libraryCurator, peers.Read, "/chaos/curator/rw", patternBrief),
		newPeerPermitSpec(libraryCurator, 2, "/chaos/curator/semaphore", patternBrief),
		newPeerPermitSpec(libraryCurator, 2, "/chaos/curator/slow-semaphore", patternSlow),
	},
	setDialect(rxlock.CuratorReadWrite,
		newWriterSpecs(2, "/chaos/curator/rw", patternBrief),
		newReaderSpecs(1, "/chaos/curator/rw", patternBrief)),
	setDialect(rxlock.CuratorSemaphore,
		newPermitSpecs(2, "/chaos/curator/semaphore", patternBrief, permitRequest{weight: 1, permitCount: 2}),
		newPermitSpecs(1, "/chaos/curator/slow-semaphore", patternSlow, permitRequest{weight: 1, permitCount: 2})),
)

// kazoo's Semaphore cannot share a path. Its ReadLock is granted only while no writer is queued, so
// the writers on that path are bursty.
var kazooSpecs = slices.Concat(
	[]workerSpec{
		newPeerSpec(libraryKazoo, peers.Mutex, "/kazoo-mutex", patternBrief),
		newPeerSpec(libraryKazoo, peers.Mutex, "/kazoo-slow-mutex", patternSlow),
		newPeerSpec(libraryKazoo, peers.Write, "/kazoo-rw", patternBursty),
		newPeerSpec(libraryKazoo, peers.Read, "/kazoo-rw", patternBrief),
	},
	setDialect(rxlock.Kazoo,
		newWriterSpecs(2, "/kazoo-mutex", patternBrief),
		newWriterSpecs(1, "/kazoo-slow-mutex", patternSlow),
		newWriterSpecs(1, "/kazoo-rw", patternBursty),
		newReaderSpecs(1, "/kazoo-rw", patternBursty)),
)

// comparisonPathCount is the number of paths of each library. It is high enough that most faults
// affect a holder of each.
const comparisonPathCount = 6

func newComparisonSpecs() (specs []workerSpec) {
	for i := range comparisonPathCount {
		specs = append(specs, newWriterSpecs(1, fmt.Sprint("/rxlock-", i), patternLong)...)
		specs = append(specs,
			newPeerSpec(libraryCurator, peers.Mutex, fmt.Sprint("/curator-", i), patternLong),
			newPeerSpec(libraryZKLock, peers.Mutex, fmt.Sprint("/zklock-", i), patternLong))
	}
	return specs
}

// listPersistentPaths returns the lock paths that are not created as containers. Their parent is the root.
func (w workload) listPersistentPaths() []string {
	return listLockPaths(slices.DeleteFunc(slices.Clone(w.specs), func(s workerSpec) bool {
		return s.library != libraryKazoo && s.library != libraryZKLock
	}))
}
