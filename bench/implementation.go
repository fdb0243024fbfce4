package main

import (
	"context"
	"slices"
)

// An implName names a lock library, as -impls does.
type implName string

const (
	implRxlock   implName = "rxlock"
	implUncached implName = "uncached" // rxlock, on a cached workload but without caching
	implZK       implName = "zk"
	implCurator  implName = "curator"
	implEtcd     implName = "etcd"
	implRedsync  implName = "redsync"
	implRueidis  implName = "rueidislock"
)

var implNames = []implName{implRxlock, implUncached, implZK, implCurator, implEtcd, implRedsync, implRueidis}

func (n implName) getTitle() string {
	switch n {
	case implUncached:
		return "rxlock, uncached"
	case implZK:
		return "`zk.Lock`"
	case implCurator:
		return "Curator"
	default:
		return string(n)
	}
}

func (n implName) usesRedis() bool { return n == implRedsync || n == implRueidis }

func (n implName) usesZooKeeper() bool { return n != implEtcd && !n.usesRedis() }

// supportsOp reports whether the library can run o. A library with no equivalent of one of
// rxlock's forms of acquisition runs its plain lock and unlock instead.
func (n implName) supportsOp(o op) bool {
	return n == implRxlock || n == implUncached || n == implCurator ||
		slices.Contains([]op{opLock, opUnlock, opAcquire, opTry, opDo}, o)
}

// A job is a loadSpec, with the servers and the root path to run it on.
type job struct {
	loadSpec
	addrs             []string // assigned to the clients round-robin
	root              string   // the parent of its locks, used by no other job
	rampUpWorkerCount int      // how many workers must finish their ramp-up before the job is in steady state
	writeSchedule     writeSchedule
}

// newJob returns the job in which impl runs s. Jobs with the same seed have the same writeSchedule.
func newJob(s loadSpec, impl implName, addrs []string, root string, seed uint64) job {
	j := job{
		loadSpec:          s,
		addrs:             addrs,
		root:              root,
		rampUpWorkerCount: s.countWorkers() + s.countPeriodicWriters(),
		writeSchedule:     newWriteSchedule(s.writePercent, seed),
	}
	if impl.usesRedis() || s.op == opTry {
		j.rampUpWorkerCount = 1 // With no queue, a worker may starve.
	}
	return j
}

// An implementation runs jobs with one library.
type implementation interface {
	// start returns when j's ramp-up is over.
	start(ctx context.Context, j job) (runningJob, error)
}

// A runningJob is a job whose workers have started.
type runningJob interface {
	// startMeasuring waits for the end of a cycle, and starts counting there.
	startMeasuring() error
	// stopMeasuring waits for the end of a cycle, and stops counting there.
	stopMeasuring() error
	// stop ends the workers, then their sessions. It fails with
	// errOverlap if a lock had too many holders at any time since the start.
	stop() (runCounters, error)
}

var goLibraries = map[implName]dialer{
	implRxlock:   dialRxlock,
	implUncached: dialUncached,
	implZK:       dialZK,
}
