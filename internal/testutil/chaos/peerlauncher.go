//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock/internal/testutil/peers"
)

var peerBuilders = map[library]func(outputDirectory string) (peers.Program, error){
	libraryCurator: peers.BuildCurator,
	libraryKazoo:   func(string) (peers.Program, error) { return peers.FindKazoo() },
	libraryZKLock:  peers.BuildZKLock,
	libraryRelease: func(outputDirectory string) (peers.Program, error) {
		return peers.BuildRelease(outputDirectory, peers.Format2Release)
	},
}

// A peerLauncher starts the processes of the libraries that a workload runs beside rxlock.
type peerLauncher struct {
	workload        workload
	outputDirectory string
	programs        map[library]peers.Program
	// observer checks the peers' znodes. It has no proxy, so no client fault affects it.
	observer *zk.Conn
}

// newPeerLauncher builds the programs of w's peers. The caller must call close, even after an error.
func newPeerLauncher(w workload, addrs []string) (*peerLauncher, error) {
	l := &peerLauncher{workload: w, programs: make(map[library]peers.Program)}
	var err error
	l.outputDirectory, err = os.MkdirTemp("", "rxlock-chaos")
	if err != nil {
		return l, err
	}
	for _, name := range slices.Concat(w.peerSets...) {
		l.programs[name], err = peerBuilders[name](l.outputDirectory)
		if err != nil {
			return l, err
		}
	}
	l.observer, err = openAdminSession(addrs...)
	return l, err
}

func (l *peerLauncher) close() {
	if l.observer != nil {
		l.observer.Close()
	}
	os.RemoveAll(l.outputDirectory)
}

// A peerProcess is the process of one library in a client, and the goroutines that drive it.
type peerProcess struct {
	*peers.Library
	cancel   context.CancelFunc
	finished chan struct{} // closed when its workers have stopped and the process has exited
}

// startPeer runs the workers of name for the client of spec, until checker requests a stop.
func (l *peerLauncher) startPeer(name library, spec clientSpec, checker *invariantChecker, fail func(error)) (*peerProcess, error) {
	started, err := l.programs[name].Start()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &peerProcess{Library: started, cancel: cancel, finished: make(chan struct{})}
	checker.addWorkers(spec.ID, name, readClock())
	session := peers.SessionConfig{Servers: spec.Servers, Timeout: sessionTimeout}
	if spec.UsesSASL {
		session.User = saslUser
		session.Password = password
	}
	var workers sync.WaitGroup
	for i, s := range l.workload.specs {
		if s.library != name {
			continue
		}
		w := &peerWorker{
			workerSpec: s,
			id:         workerID{spec.ID, i},
			peer:       started.NewPeer(),
			session:    session,
			checker:    checker,
			rng:        rand.New(rand.NewPCG(spec.Seed, uint64(spec.ID*len(l.workload.specs)+i))),
		}
		if !name.hasContract() && !l.workload.isComparison {
			w.observer = l.observer
		}
		workers.Go(func() {
			if err := w.run(ctx); err != nil && ctx.Err() == nil {
				fail(fmt.Errorf("%v (%s) failed: %w", w.id, name, err))
			}
		})
	}
	go func() {
		defer close(p.finished)
		workers.Wait()
		p.Close()
	}()
	return p, nil
}

// kill kills the process. Its workers then stop.
func (p *peerProcess) kill() {
	p.cancel()
	p.Kill()
}
