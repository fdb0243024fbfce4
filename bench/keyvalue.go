//go:build !lean

package main

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
)

// No test starts etcd or Redis, and their clients take a minute to compile. So the build tag
// lean excludes this file.
func init() {
	goLibraries[implEtcd] = dialEtcd
	goLibraries[implRedsync] = dialRedsync
	goLibraries[implRueidis] = dialRueidis
}

// etcdSession gives each worker a lease of its own, because etcd's mutex does
// not exclude callers that share one.
type etcdSession struct {
	client *etcd.Client
	leases []*concurrency.Session
}

func dialEtcd(_ context.Context, addr string, _ job) (session, error) {
	client, err := etcd.New(etcd.Config{Endpoints: []string{addr}, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	return &etcdSession{client: client}, nil
}

func (s *etcdSession) Close() error {
	var errs []error
	for _, lease := range s.leases {
		errs = append(errs, lease.Close())
	}
	return errors.Join(append(errs, s.client.Close())...)
}

func (s *etcdSession) newCycleFactory(ctx context.Context, _ int) (cycleFactory, error) {
	lease, err := concurrency.NewSession(s.client)
	if err != nil {
		return nil, err
	}
	s.leases = append(s.leases, lease)
	return func(path string, _ bool, criticalSection func()) (cycleFunc, error) {
		mutex := concurrency.NewMutex(lease, path)
		return func() error {
			if err := mutex.Lock(ctx); err != nil {
				return err
			}
			criticalSection()
			return mutex.Unlock(ctx)
		}, nil
	}, nil
}

// redsyncSession is redsync on one Redis server, with its default retry delay and unlimited retries.
type redsyncSession struct {
	*redis.Client
	locks *redsync.Redsync
}

func dialRedsync(_ context.Context, addr string, j job) (session, error) {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: j.workersPerClient})
	return redsyncSession{client, redsync.New(goredis.NewPool(client))}, nil
}

func (s redsyncSession) newCycleFactory(ctx context.Context, _ int) (cycleFactory, error) {
	return func(path string, _ bool, criticalSection func()) (cycleFunc, error) {
		mutex := s.locks.NewMutex(path, redsync.WithTries(math.MaxInt32))
		return func() error {
			if err := mutex.LockContext(ctx); err != nil {
				return err
			}
			criticalSection()
			_, err := mutex.UnlockContext(ctx)
			return err
		}, nil
	}, nil
}

// rueidisSession is rueidislock, with the options that its README recommends for one Redis server
// of version 7.0.5 or later.
type rueidisSession struct{ locker rueidislock.Locker }

// rueidisRequestTimeout replaces the default TryNextAfter of 20 ms. With one key there is no next
// one to try, and a lone worker whose request times out waits for a notification that NOLOOP
// suppresses.
const rueidisRequestTimeout = 5 * time.Second

func dialRueidis(_ context.Context, addr string, _ job) (session, error) {
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidis.ClientOption{InitAddress: []string{addr}},
		KeyMajority:    1,
		NoLoopTracking: true,
		TryNextAfter:   rueidisRequestTimeout,
	})
	if err != nil {
		return nil, err
	}
	return rueidisSession{locker}, nil
}

func (s rueidisSession) Close() error {
	s.locker.Close()
	return nil
}

func (s rueidisSession) newCycleFactory(ctx context.Context, _ int) (cycleFactory, error) {
	return func(path string, _ bool, criticalSection func()) (cycleFunc, error) {
		return func() error {
			_, release, err := s.locker.WithContext(ctx, path)
			if err != nil {
				return err
			}
			criticalSection()
			release() // It returns after the key is deleted.
			return nil
		}, nil
	}, nil
}
