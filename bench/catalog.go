package main

// A workload is a named loadSpec, with the setups that it runs on and its targets.
type workload struct {
	id       string // what -run matches
	title    string
	specText string       // in the syntax of parseLoadSpec
	setups   []setupName  // where it runs
	targets  targetRatios // over its baseline; 1 for a setup that has no entry
	// isBaselineUncached makes the baseline rxlock without caching, instead of the faster peer.
	isBaselineUncached bool
	referenceSetups    []setupName // where etcd and the Redis locks run too
	redsyncTargets     targetRatios
	// roundTripCycleCount, if above 0, reports the time of that many cycles in round trips too.
	roundTripCycleCount int
	// isDetail halves the measured duration, unless there is a periodic writer, whose writes are few.
	isDetail bool
}

// targetRatios has, for each setup, the minimum ratio of rxlock's throughput to the baseline's
// that the project aims for. A ratio below its target is reported, and does not fail the run.
type targetRatios map[setupName]float64

func (w workload) getTarget(setup setupName) float64 {
	if target, isSet := w.targets[setup]; isSet {
		return target
	}
	return 1
}

// isHeadline reports whether w belongs in the summary.
func (w workload) isHeadline() bool { return w.targets != nil }

const (
	shortQueueID = "line/10"
	longQueueID  = "line/1000"
)

var (
	singleServerSetups = []setupName{loopback, delayed}
	loopbackOnly       = []setupName{loopback}
	delayedOnly        = []setupName{delayed}

	contendedTargets       = targetRatios{delayed: 1.8, loopback: 1.15, ensemble: 1.05}
	cachingOverheadTargets = targetRatios{delayed: 0.9, loopback: 0.9, ensemble: 0.9}
)

// Most workloads outside the summary run on one setup: on loopback if they measure local costs,
// and at 2 ms if they measure round trips.
var catalog = []workload{
	{
		id: "main/one", title: "One worker, one lock", roundTripCycleCount: 1,
		setups: setupNames, targets: targetRatios{delayed: 1.4, loopback: 1.1}, referenceSetups: singleServerSetups,
	}, {
		id: "main/unlock", title: "One worker, with `Lock` and `Unlock`", specText: "op=unlock",
		setups: singleServerSetups, targets: targetRatios{delayed: 2.5, loopback: 1.5},
	}, {
		id: "main/fresh", title: "One worker, a new path each time", specText: "walk=fresh",
		setups: singleServerSetups, targets: targetRatios{delayed: 3, loopback: 2},
	}, {
		id: "main/clients16", title: "16 clients, one lock", specText: "clients=16",
		setups: setupNames, targets: contendedTargets, referenceSetups: loopbackOnly,
	}, {
		id: "main/clients128", title: "128 clients, one lock", specText: "clients=128",
		setups: setupNames, targets: contendedTargets,
	}, {
		id: "main/4x64", title: "4 clients of 64 workers, one lock", specText: "clients=4,workers=64",
		setups: setupNames, targets: targetRatios{delayed: 120, loopback: 85},
	}, {
		id: "main/own256", title: "256 workers, a lock each", specText: "workers=256,locks=256",
		setups: setupNames, targets: targetRatios{delayed: 5, loopback: 7}, referenceSetups: loopbackOnly,
	}, {
		id: "main/fresh256", title: "256 workers, a new path each time", specText: "workers=256,walk=fresh",
		setups: singleServerSetups, targets: targetRatios{delayed: 9, loopback: 11},
	}, {
		id: "main/readers", title: "4 clients of 16 overlapping readers", specText: "op=read,clients=4,workers=16",
		setups: singleServerSetups, targets: targetRatios{delayed: 10, loopback: 5},
	},

	{
		id: "kinds/permits100", title: "Semaphore of 100 permits, 4 clients of 16 workers", specText: "op=semaphore,permits=100,clients=4,workers=16",
		setups: delayedOnly, targets: targetRatios{delayed: 100},
	}, {
		id: "kinds/permits8", title: "Semaphore of 8 permits, 2 clients of 32 workers", specText: "op=semaphore,permits=8,clients=2,workers=32",
		setups: delayedOnly, targets: targetRatios{delayed: 50},
	}, {
		id: "kinds/writes10", title: "Read-write lock, 4 clients of 32 workers, 10% writes", specText: "op=read,writepercent=10,clients=4,workers=32",
		setups: delayedOnly, targets: targetRatios{delayed: 15},
	}, {
		id: "kinds/writes50", title: "Read-write lock, 4 clients of 32 workers, 50% writes", specText: "op=read,writepercent=50,clients=4,workers=32",
		setups: delayedOnly, targets: targetRatios{delayed: 20},
	}, {
		id: "kinds/all100", title: "`All` of 100 free locks", specText: "op=all,parts=100",
		setups: delayedOnly, targets: targetRatios{delayed: 30}, roundTripCycleCount: 1,
	}, {
		// Its target is no ratio, but 10 round trips and the server's time.
		id: "kinds/all1000", title: "`All` of 1,000 free locks", specText: "op=all,parts=1000",
		setups: delayedOnly, targets: targetRatios{}, roundTripCycleCount: 1,
	},

	{
		id: "cached/one", title: "One worker, one lock", specText: "cache=5s",
		setups: setupNames, targets: targetRatios{delayed: 3000, loopback: 200},
		referenceSetups: loopbackOnly, redsyncTargets: targetRatios{loopback: 20},
	}, {
		id: "cached/keys", title: "4 clients, each with 50 keys of its own", specText: "cache=5s,clients=4,locks=200,walk=own",
		setups: singleServerSetups, targets: targetRatios{delayed: 400, loopback: 100},
	}, {
		id: "cached/readers", title: "8 reading clients, 5 writes a second", specText: "cache=5s,op=read,clients=8,writer=200ms",
		setups: singleServerSetups, targets: targetRatios{delayed: 400, loopback: 100},
	}, {
		id: "cached/clients16", title: "16 clients, one lock", specText: "cache=5s,clients=16",
		setups: singleServerSetups, targets: cachingOverheadTargets, isBaselineUncached: true,
	}, {
		id: "cached/wander", title: "8 clients, 64 keys at random", specText: "cache=5s,clients=8,locks=64,walk=random",
		setups: singleServerSetups, targets: cachingOverheadTargets, isBaselineUncached: true,
	}, {
		id: "cached/readers100", title: "100 reading clients, 10 writes a second", specText: "cache=5s,op=read,clients=100,writer=100ms",
		setups: singleServerSetups, targets: cachingOverheadTargets, isBaselineUncached: true,
	},

	newDetailWorkload("api/lock", "`Lock` and `Release`, one worker", "op=lock", loopbackOnly),
	newDetailWorkload("api/acquire", "`Acquire`, one worker", "op=acquire", loopbackOnly),
	newDetailWorkload("api/try", "`TryLock`, one worker", "op=try", loopbackOnly),
	newDetailWorkload("api/nested", "Lock, reenter, release both", "op=nested", loopbackOnly),
	newDetailWorkload("api/reenter", "Reentrant acquisition alone, under a hold", "op=reenter", loopbackOnly),
	newDetailWorkload("api/all", "`All` of three locks, one worker", "op=all", delayedOnly),
	newDetailWorkload("api/commit", "`Commit` of one write, under a hold", "op=commit", singleServerSetups).withRoundTrips(1),
	newDetailWorkload("first/commit", "`Commit` of a new key each time, under a hold", "op=commitnew", delayedOnly).withRoundTrips(1),
	newDetailWorkload("first/path", "First use of a new path and of an existing one, alternately", "walk=alternate,locks=5000", delayedOnly).withRoundTrips(2),
	newDetailWorkload("shared/read", "Read lock, 4 clients of 4 readers", "op=read,clients=4,workers=4", delayedOnly),
	newDetailWorkload("shared/readwrite", "4 clients of 1 writer and 3 readers", "op=readwrite,clients=4,workers=4", delayedOnly),
	newDetailWorkload("shared/semaphore", "Semaphore of 3 permits, 8 clients", "op=semaphore,clients=8", delayedOnly),
	newDetailWorkload("dialect/readwrite", "4 clients of 1 writer and 3 readers, in Curator's dialect", "dialect=true,op=readwrite,clients=4,workers=4", delayedOnly),
	newDetailWorkload("dialect/semaphore", "Semaphore of 3 permits, 8 clients, in Curator's dialect", "dialect=true,op=semaphore,clients=8", delayedOnly),
	newDetailWorkload("dialect/permit", "One worker, a permit in Curator's dialect", "dialect=true,op=semaphore", delayedOnly),
	newDetailWorkload("events/1", "One worker, 1 subscriber", "subscribers=1", loopbackOnly),
	newDetailWorkload("events/1000", "One worker, 1,000 subscribers", "subscribers=1000", loopbackOnly),
	newDetailWorkload("hold/100us", "4 clients of 8 workers, held for 100 µs", "clients=4,workers=8,hold=100us", delayedOnly),
	newDetailWorkload("hold/5ms", "4 clients of 8 workers, held for 5 ms", "clients=4,workers=8,hold=5ms", loopbackOnly),
	newDetailWorkload("size/own2", "2 workers, a lock each", "workers=2,locks=2", delayedOnly),
	newDetailWorkload("size/own7", "7 workers, a lock each", "workers=7,locks=7", delayedOnly),
	newDetailWorkload("size/3x10", "3 clients of 10 workers, one lock", "clients=3,workers=10", delayedOnly),
	newDetailWorkload("size/round5000", "One worker, round-robin over 5,000 existing paths", "locks=5000,walk=round", loopbackOnly),
	newDetailWorkload("size/readers2x40", "2 clients of 40 overlapping readers", "op=read,clients=2,workers=40", delayedOnly),
	newDetailWorkload("size/readers7x9", "7 clients of 9 readers who hold for 1 ms", "op=read,clients=7,workers=9,hold=1ms", delayedOnly),
	newDetailWorkload("size/permits13", "Semaphore of 13 permits, 3 clients of 50 workers", "op=semaphore,permits=13,clients=3,workers=50", delayedOnly),
	newDetailWorkload("size/writes1x64", "Read-write lock, one client of 64 workers, 25% writes", "op=read,writepercent=25,workers=64", delayedOnly),
	newDetailWorkload("size/writes7x9", "Read-write lock, 7 clients of 9 workers, 25% writes", "op=read,writepercent=25,clients=7,workers=9", delayedOnly),
	newDetailWorkload("size/all37", "`All` of 37 free locks", "op=all,parts=37", delayedOnly).withRoundTrips(1),
	newDetailWorkload("size/all5-contended", "`All` of the same 5 locks, 3 clients of 2 workers", "op=all,parts=5,clients=3,workers=2", delayedOnly),
	newDetailWorkload("size/cached-workers", "One client of 5 workers, one lock", "cache=5s,workers=5", delayedOnly),
	newDetailWorkload("size/cached-keys", "3 clients of 7 workers, each with 11 keys", "cache=5s,clients=3,workers=7,locks=231,walk=own", delayedOnly),
	newDetailWorkload("size/cached-readers", "3 clients of 4 readers, 2 writes a second", "cache=5s,op=read,clients=3,workers=4,writer=500ms", delayedOnly),
	newDetailWorkload(shortQueueID, "10 queued clients", "clients=10", loopbackOnly),
	newDetailWorkload(longQueueID, "1,000 queued clients", "clients=1000", loopbackOnly),
}

// newDetailWorkload returns a workload that appears only in the details, with a target of 1.
func newDetailWorkload(id, title, specText string, setups []setupName) workload {
	return workload{id: id, title: title, specText: specText, setups: setups, isDetail: true}
}

// withRoundTrips returns w with roundTripCycleCount set to cycleCount.
func (w workload) withRoundTrips(cycleCount int) workload {
	w.roundTripCycleCount = cycleCount
	return w
}
