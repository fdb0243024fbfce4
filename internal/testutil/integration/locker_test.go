package integration

import (
	"context"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A locker runs work while it holds the lock at env.path, through any library.
type locker func(work func()) error

func (env *testEnv) newRxlockLocker(l *rxlock.Lock) locker {
	return func(work func()) error {
		return l.Do(env.ctx, func(context.Context, *rxlock.Hold) error {
			work()
			return nil
		})
	}
}

func (env *testEnv) newZkLocker() locker {
	l := zk.NewLock(zkserver.OpenSession(env, env.addr), env.path, openACL)
	return func(work func()) error {
		if err := l.Lock(); err != nil {
			return err
		}
		work()
		return l.Unlock()
	}
}

func (env *testEnv) newPeerLocker(p *peers.Peer, kind peers.Kind) locker {
	return func(work func()) error {
		if err := p.Lock(kind, env.path, testTimeout); err != nil {
			return err
		}
		work()
		return p.Unlock(env.path)
	}
}
