// Zklock drives zk.Lock by the line protocol of package peers. Each peer must have its own session.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

type peer struct {
	id        string
	lossCount atomic.Int64 // of disconnect and expiry events

	mu    sync.Mutex // held during a command
	conn  *zk.Conn
	holds map[string]hold // by path
}

type hold struct {
	lock      *zk.Lock
	lossCount int64 // the peer's, before the call of Lock
}

func main() {
	peers := map[string]*peer{}
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		fields := strings.Split(in.Text(), "\t")
		if peers[fields[0]] == nil {
			peers[fields[0]] = &peer{id: fields[0], holds: map[string]hold{}}
		}
		go peers[fields[0]].handleCommand(fields[1], fields[2], fields[3:])
	}
}

func (p *peer) handleCommand(command, target string, args []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if value, err := p.runCommand(command, target, args); err != nil {
		fmt.Printf("%s\tfailed\t%q\n", p.id, err)
	} else {
		fmt.Println(p.id + "\tok\t" + value)
	}
}

func (p *peer) runCommand(command, target string, args []string) (value string, err error) {
	switch command {
	case "connect":
		return "", p.connect(target, args[0], args[1])
	case "lock":
		return "", p.lock(target, args[0], args[1])
	}
	h, isHeld := p.holds[target]
	if !isHeld {
		return "", fmt.Errorf("%s: %s is not held", command, target)
	}
	switch command {
	case "check":
		return strconv.FormatBool(h.lossCount == p.lossCount.Load()), nil
	case "unlock":
		delete(p.holds, target)
		return "", h.lock.Unlock()
	}
	return "", fmt.Errorf("unknown command %q", command)
}

func (p *peer) connect(servers, timeoutMillis, user string) error {
	if user != "" {
		return errors.New("go-zookeeper does not support SASL")
	}
	timeout, err := time.ParseDuration(timeoutMillis + "ms")
	if err != nil {
		return err
	}
	if p.conn != nil {
		p.conn.Close()
	}
	clear(p.holds)
	var events <-chan zk.Event
	// Unlike the channel, the callback misses no event.
	p.conn, events, err = zk.Connect(strings.Split(servers, ","), timeout, zk.WithLogInfo(false), zk.WithEventCallback(func(event zk.Event) {
		if event.State == zk.StateDisconnected || event.State == zk.StateExpired {
			p.lossCount.Add(1)
		}
	}))
	if err != nil {
		return err
	}
	for p.conn.State() != zk.StateHasSession {
		<-events
	}
	return nil
}

// lock fails after waitMillis. zk.Lock cannot be canceled, so its znode then stays until connect.
func (p *peer) lock(path, kind, waitMillis string) error {
	if kind != "mutex" {
		return fmt.Errorf("unknown kind %q", kind)
	}
	wait, err := time.ParseDuration(waitMillis + "ms")
	if err != nil {
		return err
	}
	h := hold{lock: zk.NewLock(p.conn, path, zk.WorldACL(zk.PermAll)), lossCount: p.lossCount.Load()}
	result := make(chan error, 1)
	go func() { result <- h.lock.Lock() }()
	select {
	case err = <-result:
	case <-time.After(wait):
		err = fmt.Errorf("%s was not granted within %v", path, wait)
	}
	if err == nil {
		p.holds[path] = h
	}
	return err
}
