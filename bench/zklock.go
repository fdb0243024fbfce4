package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/go-zookeeper/zk"
)

// sessionTimeout is rxlock's default, given to the peers too.
const sessionTimeout = 15 * time.Second

var openACL = zk.WorldACL(zk.PermAll)

// connectZK returns once the server at addr has answered a request.
func connectZK(addr string) (*zk.Conn, error) {
	conn, _, err := zk.Connect([]string{addr}, sessionTimeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	if _, _, err := conn.Exists("/"); err != nil {
		conn.Close()
		return nil, fmt.Errorf("connect to %s: %w", addr, err)
	}
	return conn, nil
}

// zkSession shares one connection among its workers, each with its own zk.Lock.
type zkSession struct{ conn *zk.Conn }

func dialZK(_ context.Context, addr string, _ job) (session, error) {
	conn, err := connectZK(addr)
	if err != nil {
		return nil, err
	}
	return zkSession{conn}, nil
}

func (s zkSession) Close() error {
	s.conn.Close()
	return nil
}

func (s zkSession) newCycleFactory(context.Context, int) (cycleFactory, error) {
	return func(path string, _ bool, criticalSection func()) (cycleFunc, error) {
		lock := zk.NewLock(s.conn, path, openACL)
		return func() error {
			if err := lock.Lock(); err != nil {
				return err
			}
			criticalSection()
			return lock.Unlock()
		}, nil
	}, nil
}
