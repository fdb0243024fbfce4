package main

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/rxlock/rxlock"
)

// rxSession is an rxlock client with default options, except for those that its loadSpec selects.
type rxSession struct {
	job
	client      *rxlock.Client
	subscribing sync.WaitGroup
}

func dialRxlock(ctx context.Context, addr string, j job) (session, error) {
	client, err := rxlock.Connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	s := &rxSession{job: j, client: client}
	for range j.subscriberCount {
		events := client.Mutex(getLockPath(j.root, 0)).Events(ctx)
		s.subscribing.Go(func() {
			for range events {
				continue
			}
		})
	}
	return s, nil
}

func dialUncached(ctx context.Context, addr string, j job) (session, error) {
	j.cacheTTL = 0
	return dialRxlock(ctx, addr, j)
}

func (s *rxSession) Close() error {
	defer s.subscribing.Wait()
	return s.client.Close()
}

func (s *rxSession) newCycleFactory(ctx context.Context, workerIndex int) (cycleFactory, error) {
	return func(path string, isReader bool, criticalSection func()) (cycleFunc, error) {
		t := rxTask{ctx: ctx, lock: s.newLock(workerIndex, path, isReader), criticalSection: criticalSection}
		switch s.op {
		case opLock:
			return t.lockAndRelease, nil
		case opUnlock:
			return t.lockAndUnlock, nil
		case opAcquire:
			return func() error { return t.receiveAndRelease(t.lock.Acquire(ctx)) }, nil
		case opTry:
			return t.tryLockAndRelease, nil
		case opNested:
			return t.lockAndReenter, nil
		case opReenter:
			return t.newReentrantCycle()
		case opCommit, opCommitNew:
			return t.newCommitCycle(s.op == opCommitNew)
		case opAll:
			var locks []*rxlock.Lock
			for _, partPath := range s.listMultiLockPaths(path) {
				locks = append(locks, s.newLock(workerIndex, partPath, isReader))
			}
			return func() error { return t.receiveAndRelease(rxlock.All(ctx, locks...)) }, nil
		default:
			return t.newDoCycle(), nil
		}
	}, nil
}

func (s *rxSession) newLock(workerIndex int, path string, isReader bool) *rxlock.Lock {
	var options []rxlock.LockOption
	if s.cacheTTL > 0 && !s.isPeriodicWriter(workerIndex) {
		options = append(options, rxlock.WithCaching(s.cacheTTL))
	}
	if s.op == opNested || s.op == opReenter {
		options = append(options, rxlock.WithReentry())
	}
	if s.usesDialect && s.op == opSemaphore {
		options = append(options, rxlock.WithDialect(rxlock.CuratorSemaphore))
	} else if s.usesDialect {
		options = append(options, rxlock.WithDialect(rxlock.CuratorReadWrite))
	}
	switch {
	case s.op == opSemaphore:
		return s.client.Semaphore(path, s.permitCount, options...)
	case isReader:
		return s.client.ReadLock(path, options...)
	default:
		return s.client.Mutex(path, options...)
	}
}

// An rxTask has the cycles of one worker on one lock.
type rxTask struct {
	ctx             context.Context
	lock            *rxlock.Lock
	criticalSection func()
}

// finishCycle runs the critical section and releases hold, unless the acquisition failed with err.
func (t rxTask) finishCycle(hold *rxlock.Hold, err error) error {
	if err != nil {
		return err
	}
	t.criticalSection()
	return hold.Release(t.ctx)
}

func (t rxTask) lockAndRelease() error { return t.finishCycle(t.lock.Lock(t.ctx)) }

func (t rxTask) receiveAndRelease(results <-chan rxlock.Acquired) error {
	acquired := <-results
	return t.finishCycle(acquired.Hold, acquired.Err)
}

func (t rxTask) lockAndUnlock() error {
	hold, err := t.lock.Lock(t.ctx)
	if err != nil {
		return err
	}
	t.criticalSection()
	hold.Unlock()
	return nil
}

func (t rxTask) tryLockAndRelease() error {
	hold, err := t.lock.TryLock(t.ctx)
	if errors.Is(err, rxlock.ErrBusy) {
		return nil
	}
	return t.finishCycle(hold, err)
}

func (t rxTask) newDoCycle() cycleFunc {
	work := func(context.Context, *rxlock.Hold) error {
		t.criticalSection()
		return nil
	}
	return func() error { return t.lock.Do(t.ctx, work) }
}

func (t rxTask) lockAndReenter() error {
	outer, err := t.lock.Lock(t.ctx)
	if err != nil {
		return err
	}
	return errors.Join(t.finishCycle(t.lock.Lock(outer.Context())), outer.Release(t.ctx))
}

// newReentrantCycle acquires the outer hold, which lasts as long as the session.
func (t rxTask) newReentrantCycle() (cycleFunc, error) {
	outer, err := t.lock.Lock(t.ctx)
	if err != nil {
		return nil, err
	}
	return func() error { return t.finishCycle(t.lock.Lock(outer.Context())) }, nil
}

// newCommitCycle acquires a hold that lasts as long as the session. The wait of a cycle is the
// latency of its Commit.
func (t rxTask) newCommitCycle(usesNewKeys bool) (cycleFunc, error) {
	hold, err := t.lock.Lock(t.ctx)
	if err != nil {
		return nil, err
	}
	path := getStatePath(t.lock.Path())
	data := make([]byte, stateBytes)
	write := rxlock.Put(path, data)
	keyCount := 0
	return func() error {
		if usesNewKeys {
			keyCount++
			write = rxlock.Put(path+strconv.Itoa(keyCount), data)
		}
		if err := hold.Commit(t.ctx, write); err != nil {
			return err
		}
		t.criticalSection()
		return nil
	}, nil
}
