package integration

import (
	"time"

	"github.com/stretchr/testify/require"
)

// A participant acquires env.path through any library, and holds it until mustRelease.
type participant struct {
	env                       *testEnv
	granted, releaseRequested chan struct{}
	done                      chan error
}

// startParticipant starts a participant, and waits until it holds the lock or is queued.
func (env *testEnv) startParticipant(withLock locker) *participant {
	env.Helper()
	p := &participant{env, make(chan struct{}), make(chan struct{}), make(chan error, 1)}
	before := env.countContenders()
	go func() {
		p.done <- withLock(func() {
			close(p.granted)
			select {
			case <-p.releaseRequested:
			case <-env.ctx.Done():
			}
		})
	}()
	env.waitUntil("the participant is queued", func() bool { return env.countContenders() > before || len(p.done) > 0 })
	if len(p.done) > 0 {
		env.Fatalf("the participant failed before it was queued: %v", <-p.done)
	}
	return p
}

// countContenders counts holders and waiters. The first waiter for a Curator semaphore has both a
// lease znode and a mutex znode.
func (env *testEnv) countContenders() int {
	env.Helper()
	leases, err := listContenders(env.admin, env.path+"/leases")
	require.NoError(env, err)
	mutex, err := listContenders(env.admin, env.path+"/locks")
	require.NoError(env, err)
	return len(env.listQueue()) + len(leases) + max(len(mutex)-1, 0)
}

func (p *participant) requireGranted() *participant {
	p.env.Helper()
	p.env.waitUntil("the participant is granted", func() bool { return isClosed(p.granted) || len(p.done) > 0 })
	if !isClosed(p.granted) {
		p.env.Fatalf("the participant was not granted: %v", <-p.done)
	}
	return p
}

// mustRelease waits for the grant and releases it. It also waits until the znode is deleted, which
// not every library does.
func (p *participant) mustRelease() {
	p.env.Helper()
	before := p.requireGranted().env.countContenders()
	close(p.releaseRequested)
	require.NoError(p.env, mustReceive(p.env, p.done, "the release"))
	p.env.waitUntil("the participant's znode is deleted", func() bool { return p.env.countContenders() < before })
}

// requireBlocked checks that none of participants is granted within observationPeriod.
func (env *testEnv) requireBlocked(participants ...*participant) {
	env.Helper()
	<-time.After(observationPeriod)
	for i, p := range participants {
		require.False(env, isClosed(p.granted), "participant %d should be waiting", i)
	}
}

// requireFIFOOrder queues lockers one by one, and checks that each blocks all later ones.
func (env *testEnv) requireFIFOOrder(lockers ...locker) {
	env.Helper()
	queue := []*participant{env.startParticipant(lockers[0]).requireGranted()}
	for _, withLock := range lockers[1:] {
		queue = append(queue, env.startParticipant(withLock))
	}
	for ; len(queue) > 1; queue = queue[1:] {
		queue[0].requireGranted()
		env.requireBlocked(queue[1:]...)
		queue[0].mustRelease()
	}
	queue[0].mustRelease()
}
