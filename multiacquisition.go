package rxlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/latch"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/rpc"
	"github.com/rxlock/rxlock/stream"
)

const (
	// initialGroupTimeout is the shortest wait for a lock while another of its group is held.
	initialGroupTimeout = 100 * time.Millisecond

	// initialPipelineLength bounds the requests that are wasted if the first lock is busy, or repeated
	// before the client has learned which parents are missing.
	initialPipelineLength = 128
	// pipelineGrowthFactor is how many requests a pipeline may have for each grant of the one before.
	pipelineGrowthFactor = 8
)

// A multiAcquisition is the state of one wait for a MultiLock.
type multiAcquisition struct {
	ctx       context.Context
	multiLock *MultiLock
	options   acquireOptions
	groups    [][]*Lock // from groupByPath
	deadline  time.Time // from WithMaxWait, or zero

	// Each pass over groups resets these.
	holds    map[lockKey]*engine.Hold // the clients of one ensemble share a hold
	partLost *latch.Latch             // fires with engine.ErrPartLost when one of holds is lost
}

// run acquires every lock. If it loses one while it waits for a later one it starts again, as
// any waiter survives a fault. After an error it holds nothing.
func (m *multiAcquisition) run() (*engine.Hold, error) {
	for {
		m.holds = make(map[lockKey]*engine.Hold, len(m.groups))
		m.partLost = new(latch.Latch)
		err := m.runPass()
		if err == nil && m.areHoldsLive() {
			return m.combineHolds(), nil
		}
		m.unlockGroups(m.groups...)
		isInterrupted := m.partLost.Cause() != nil && errors.Is(err, engine.ErrPartLost)
		if err != nil && !isInterrupted {
			return nil, err
		}
	}
}

func (m *multiAcquisition) areHoldsLive() bool {
	for _, h := range m.holds {
		if h.Check() != nil {
			return false
		}
	}
	return true
}

func (m *multiAcquisition) combineHolds() *engine.Hold {
	parts := make([]*engine.Hold, len(m.multiLock.locks))
	for i, l := range m.multiLock.locks {
		parts[i] = m.holds[l.getKey()]
		parts[i].LimitDuration(l.cfg.MaxHold)
	}
	state := engine.CombineHolds(m.ctx, parts)
	getPublicHold(state).multiLock = m.multiLock
	return state
}

func (m *multiAcquisition) unlockGroups(groups ...[]*Lock) {
	var holds []*engine.Hold
	for _, l := range slices.Concat(groups...) {
		if h := m.holds[l.getKey()]; h != nil {
			holds = append(holds, h)
			delete(m.holds, l.getKey())
		}
	}
	engine.UnlockUnusedHolds(holds)
}

// runPass acquires m.groups. A try acquires the first before it requests the others, so that of
// several tries for the same locks exactly one wins.
func (m *multiAcquisition) runPass() error {
	if !m.options.isTry {
		return m.acquireGroups(m.groups)
	}
	if err := m.acquireGroups(m.groups[:1]); err != nil {
		return err
	}
	return m.acquireGroups(m.groups[1:])
}

// acquireGroups acquires groups in order, in pipelines. A busy lock wastes the requests behind it
// in its pipeline, so the pipeline length then restarts at 1, and grows only with the locks that were
// free. That keeps the total number of requests linear.
func (m *multiAcquisition) acquireGroups(groups [][]*Lock) error {
	maxPipelineLength := initialPipelineLength
	for len(groups) > 0 {
		if len(groups[0]) > 1 {
			if err := m.acquireGroup(groups[0]); err != nil {
				return err
			}
			groups = groups[1:]
			continue
		}
		result := m.acquirePipeline(selectPipeline(groups, maxPipelineLength), m.deadline)
		if result.Err != nil {
			return result.Err
		}
		groups = groups[len(result.Holds):]
		if result.WasBlocked {
			maxPipelineLength = 1
		} else {
			maxPipelineLength = max(maxPipelineLength, pipelineGrowthFactor*len(result.Holds))
		}
	}
	return nil
}

// selectPipeline returns the locks of up to maxLength leading groups that have only a lock of one
// client. In a pipeline of several clients, the outage of one would prolong the speculative holds
// of the others.
func selectPipeline(groups [][]*Lock, maxLength int) (locks []*Lock) {
	for _, group := range groups {
		if len(locks) == maxLength || len(group) > 1 || group[0].client != groups[0][0].client {
			break
		}
		locks = append(locks, group[0])
	}
	return locks
}

// acquirePipeline acquires a prefix of locks, which must be of one client, and adds it to m.holds. It
// waits until deadline, if that is set.
func (m *multiAcquisition) acquirePipeline(locks []*Lock, deadline time.Time) engine.PipelineResult {
	if err := cmp.Or(locks[0].checkUsable(m.ctx), m.partLost.Cause()); err != nil {
		return engine.PipelineResult{Err: lockerr.MarkNotAcquired(err)}
	}
	requests := make([]engine.Request, len(locks))
	for i, l := range locks {
		requests[i] = l.newRequest(m.options)
		requests[i].Deadline = deadline
	}
	result := locks[0].client.engine.AcquirePipeline(m.ctx, requests, m.partLost)
	for i, h := range result.Holds {
		m.holds[locks[i].getKey()] = h
	}
	return result
}

// acquireGroup acquires one path on each ensemble that the clients of group use.
// Processes can order ensembles differently, so only the first lock of a round may wait
// without a timeout. The jitter keeps two processes from retrying in lockstep.
func (m *multiAcquisition) acquireGroup(group []*Lock) error {
	order := slices.SortedStableFunc(slices.Values(group), compareStrength)
	for timeout := initialGroupTimeout; ; timeout *= 2 {
		blocked, err := m.runRound(order, timeout+rand.N(timeout))
		if blocked == nil {
			return err
		}
		m.unlockGroups(group)
		order = slices.DeleteFunc(order, func(l *Lock) bool { return l == blocked })
		order = slices.Insert(order, 0, blocked)
	}
}

// compareStrength orders first the lock that mergeLocks would keep: a mutex, since its hold also
// covers a read lock, and then a semaphore.
func compareStrength(a, b *Lock) int {
	getRank := func(l *Lock) int {
		switch {
		case l.cfg.Mode == contender.Exclusive:
			return 0
		case l.cfg.isSemaphore:
			return 1
		}
		return 2
	}
	return cmp.Compare(getRank(a), getRank(b))
}

// runRound acquires the locks in order, and waits at most timeout for each after the
// first. It returns the lock with which the next round must start, if one is needed.
func (m *multiAcquisition) runRound(order []*Lock, timeout time.Duration) (blocked *Lock, _ error) {
	var acquired []*Lock
	for _, l := range order {
		equivalent, err := m.findLockOnEnsemble(l, acquired)
		if err != nil {
			return nil, lockerr.MarkNotAcquired(l.wrapError(err))
		}
		if equivalent != nil {
			strongest, err := mergeLocks(equivalent, l)
			if err != nil {
				return nil, lockerr.MarkNotAcquired(err)
			}
			if strongest != equivalent {
				return l, nil
			}
			m.holds[l.getKey()] = m.holds[equivalent.getKey()]
			continue
		}

		deadline := m.deadline
		roundEnd := time.Now().Add(timeout)
		canRetry := len(acquired) > 0 && !m.options.isTry && (deadline.IsZero() || roundEnd.Before(deadline))
		if canRetry {
			deadline = roundEnd
		}
		err = m.acquirePipeline([]*Lock{l}, deadline).Err
		if canRetry && (errors.Is(err, engine.ErrMaxWaitExceeded) || errors.Is(err, engine.ErrResponseTimeout)) {
			return l, nil
		}
		if err != nil {
			return nil, err
		}
		acquired = append(acquired, l)
	}
	return nil, nil
}

// findLockOnEnsemble returns the acquired lock whose znode exists on the ensemble of l, or nil.
// Znode names are unique, so that proves the ensemble to be the same. A znode that was
// just deleted is not found, but then its hold is lost as well.
func (m *multiAcquisition) findLockOnEnsemble(l *Lock, acquired []*Lock) (*Lock, error) {
	if len(acquired) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithCancelCause(m.ctx)
	defer cancel(nil)
	m.partLost.AddListener(cancel)
	if !m.deadline.IsZero() {
		var cancelDeadline context.CancelFunc
		ctx, cancelDeadline = context.WithDeadlineCause(ctx, m.deadline, engine.ErrResponseTimeout)
		defer cancelDeadline()
	}
	nodes := make([]string, len(acquired))
	checks := make([]stream.Request, len(acquired))
	for i, other := range acquired {
		nodes[i] = m.holds[other.getKey()].Node()
		checks[i] = rpc.NewExistenceCheck(stream.Child(l.cfg.Dir, nodes[i]))
	}
	results, err := l.client.sendRequests(ctx, checks...)
	for i, result := range results {
		switch {
		case result.Err == nil, errors.Is(result.Err, ErrPermission): // only an existing znode has an ACL
			return acquired[i], nil
		case !errors.Is(result.Err, stream.ErrNoNode):
			return nil, fmt.Errorf("cannot check whether znode %q exists: %w", nodes[i], result.Err)
		}
	}
	return nil, err
}
