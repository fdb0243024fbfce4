//go:build unix

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// A ClientService handles the RPCs of one client process. Clients call its methods by name.
type ClientService struct {
	clientID int
	checker  *invariantChecker
	shards   *shardChecker
	fail     func(error)
	peers    []*peerProcess
	isIdle   atomic.Bool   // the client's workers have stopped, its peers' too
	shutdown chan struct{} // closed to make the client close its session and exit
}

// RecordLockEvents records the events of one worker, and sets shouldStop if it must stop.
func (s *ClientService) RecordLockEvents(events []LockEvent, shouldStop *bool) error { //nolint:unparam // net/rpc needs the error
	for _, event := range events {
		*shouldStop = s.checker.recordLockEvent(s.clientID, event)
	}
	return nil
}

// ReadStore reads a fenced counter.
func (s *ClientService) ReadStore(request StoreRequest, response *StoreResponse) error {
	return s.accessStore(request, false, response)
}

// WriteStore writes a fenced counter.
func (s *ClientService) WriteStore(request StoreRequest, response *StoreResponse) error {
	return s.accessStore(request, true, response)
}

func (s *ClientService) accessStore(request StoreRequest, isWrite bool, response *StoreResponse) (err error) {
	*response, err = s.checker.accessStore(request, isWrite)
	if err != nil {
		s.fail(err)
	}
	return err
}

// GetMinValue sets minValue to the lowest value that a later read of the counter znode for path may return.
func (s *ClientService) GetMinValue(path string, minValue *int64) error { //nolint:unparam // net/rpc needs the error
	*minValue = s.checker.getMinValue(path)
	return nil
}

// RecordCounterEvent records an operation on a counter znode.
func (s *ClientService) RecordCounterEvent(event CounterEvent, _ *bool) error {
	err := s.checker.recordCounterEvent(event)
	if err != nil {
		s.fail(err)
	}
	return err
}

// RecordShardEvent records an event of the client's member of the shard group.
func (s *ClientService) RecordShardEvent(event ShardEvent, _ *bool) error {
	err := s.shards.recordEvent(s.clientID, event)
	if err != nil {
		s.fail(err)
	}
	return err
}

// WaitForShutdown keeps a client's session open after its workers have stopped, so that any leaked
// znode stays visible.
func (s *ClientService) WaitForShutdown(bool, *bool) error { //nolint:unparam // net/rpc needs the error
	s.waitForPeers()
	s.isIdle.Store(true)
	<-s.shutdown
	return nil
}

func (s *ClientService) waitForPeers() {
	for _, peer := range s.peers {
		<-peer.finished
	}
}

func (s *ClientService) killPeers() {
	for _, peer := range s.peers {
		peer.kill()
	}
}

// A process is a running client: rxlock's process, and those of its peers. They share their
// proxies, and are paused and killed together.
type process struct {
	*child.Process
	service         *ClientService
	requestShutdown func()
	isKilled        atomic.Bool
	finished        chan struct{} // closed when the checker has all its events
}

// startProcess runs this program again, as a client, and starts peerLibraries. If one exits with an
// error and was not killed, fail is called.
func startProcess(spec clientSpec, peerLibraries []library, launcher *peerLauncher, checker *invariantChecker, shards *shardChecker, fail func(error)) (*process, error) {
	service := &ClientService{clientID: spec.ID, checker: checker, shards: shards, fail: fail, shutdown: make(chan struct{})}
	server := rpc.NewServer()
	self, errSelf := os.Executable()
	specJSON, errJSON := json.Marshal(spec)
	if err := errors.Join(errSelf, errJSON, server.Register(service)); err != nil {
		return nil, err
	}
	cmd := exec.Command(cmp.Or(spec.Program, self))
	cmd.Env = append(os.Environ(), clientEnv+"="+string(specJSON), spec.ClockRate.formatEnv())
	cmd.Stderr = os.Stderr
	responses, errIn := cmd.StdinPipe()
	calls, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	for _, name := range peerLibraries {
		peer, err := launcher.startPeer(name, spec, checker, fail)
		if err != nil {
			service.killPeers()
			return nil, err
		}
		service.peers = append(service.peers, peer)
	}
	checker.addClient(spec.ID, readClock())
	shards.addMember(spec.ID, spec.Capacity)
	started, err := child.Start(cmd)
	if err != nil {
		service.killPeers()
		return nil, err
	}
	p := &process{
		Process:         started,
		service:         service,
		requestShutdown: sync.OnceFunc(func() { close(service.shutdown) }),
		finished:        make(chan struct{}),
	}
	go func() {
		defer close(p.finished)
		server.ServeConn(duplexPipe{calls, responses})
		<-p.Done()
		if !p.isKilled.Load() && !cmd.ProcessState.Success() {
			fail(fmt.Errorf("client %d failed: %v", spec.ID, cmd.ProcessState))
		}
		service.killPeers()
		service.waitForPeers()
		checker.removeClient(spec.ID)
		shards.removeMember(spec.ID)
	}()
	return p, nil
}

// Pause pauses all processes of the client.
func (p *process) Pause() error {
	p.service.checker.beginPause(p.service.clientID, readClock())
	err := p.Process.Pause()
	for _, peer := range p.service.peers {
		err = errors.Join(err, peer.Pause())
	}
	return err
}

// Resume resumes all processes of the client.
func (p *process) Resume() error {
	err := p.Process.Resume()
	for _, peer := range p.service.peers {
		err = errors.Join(err, peer.Resume())
	}
	p.service.checker.endPause(p.service.clientID, readClock())
	return err
}

func (p *process) kill() {
	p.isKilled.Store(true)
	p.Kill()
	p.service.killPeers()
	p.requestShutdown()
	<-p.finished
}
