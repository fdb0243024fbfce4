// Released drives rxlock by the line protocol of package peers, which builds it
// against each release. This file must use only the API of the first.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock"
)

type peer struct {
	id     string
	mu     sync.Mutex              // held during a command
	client *rxlock.Client          // nil until connect
	holds  map[string]*rxlock.Hold // by path
}

// What the first release cannot build is added by other files.
var (
	laterCommands = map[string]func(ctx context.Context, client *rxlock.Client, target string, args []string) (string, error){}
	newSASLOption func(user, password string) rxlock.Option
)

// sharedClient is the client of peer 0.
var sharedClient atomic.Pointer[rxlock.Client]

func main() {
	peers := map[string]*peer{}
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		fields := strings.Split(in.Text(), "\t")
		if peers[fields[0]] == nil {
			peers[fields[0]] = &peer{id: fields[0], holds: map[string]*rxlock.Hold{}}
		}
		go peers[fields[0]].handleCommand(fields[1], fields[2], fields[3:])
	}
}

func (p *peer) getClient() *rxlock.Client {
	return cmp.Or(p.client, sharedClient.Load())
}

func (p *peer) handleCommand(command, target string, args []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch value, err := p.runCommand(context.Background(), command, target, args); {
	case err == nil:
		fmt.Println(p.id + "\tok\t" + value)
	case errors.Is(err, rxlock.ErrBusy), errors.Is(err, context.DeadlineExceeded):
		fmt.Println(p.id + "\tbusy")
	default:
		fmt.Printf("%s\tfailed\t%q\n", p.id, err)
	}
}

func (p *peer) runCommand(ctx context.Context, command, target string, args []string) (value string, err error) {
	if run := laterCommands[command]; run != nil {
		return run(ctx, p.getClient(), target, args)
	}
	switch command {
	case "connect":
		return "", p.connect(ctx, target, args[0], args[1], args[2])
	case "lock":
		return "", p.lock(ctx, target, args[0], args[1])
	case "revoke":
		return "", p.getClient().Mutex(target).RequestRevoke(ctx)
	case "escape":
		text, err := strconv.Unquote(target)
		return strconv.Quote(rxlock.PathEscape(text)), err
	}
	h := p.holds[target]
	if h == nil {
		return "", fmt.Errorf("%s: %s is not held", command, target)
	}
	switch command {
	case "check":
		return strconv.FormatBool(h.Check() == nil), nil
	case "token":
		return strconv.FormatInt(h.Token(), 10), nil
	case "await-revoke":
		<-h.RevokeRequested()
		return "", nil
	case "unlock":
		delete(p.holds, target)
		return "", h.Release(ctx)
	}
	return "", fmt.Errorf("unknown command %q", command)
}

func (p *peer) connect(ctx context.Context, servers, timeoutMillis, user, password string) error {
	timeout, err := time.ParseDuration(timeoutMillis + "ms")
	if err != nil {
		return err
	}
	if p.client != nil {
		_ = p.client.Close() // if that reaches no server, the session expires
	}
	clear(p.holds)
	options := []rxlock.Option{rxlock.WithIdentity("released"), rxlock.WithSessionTimeout(timeout)}
	if user != "" {
		options = append(options, newSASLOption(user, password))
	}
	p.client, err = rxlock.Connect(ctx, servers, options...)
	if p.id == "0" {
		sharedClient.Store(p.client)
	}
	return err
}

func (p *peer) lock(ctx context.Context, path, kind, waitMillis string) error {
	wait, err := time.ParseDuration(waitMillis + "ms")
	if err != nil {
		return err
	}
	acquired := <-p.acquire(ctx, path, kind, rxlock.WithMaxWait(wait))
	if acquired.Err == nil {
		p.holds[path] = acquired.Hold
	}
	return acquired.Err
}

func (p *peer) acquire(ctx context.Context, path, kind string, maxWait rxlock.LockOption) <-chan rxlock.Acquired {
	switch permits, err := strconv.Atoi(kind); {
	case err == nil:
		return p.getClient().Semaphore(path, permits, maxWait).Acquire(ctx)
	case kind == "read":
		return p.getClient().ReadLock(path, maxWait).Acquire(ctx)
	case kind == "multi":
		var locks []*rxlock.Lock
		for partPath := range strings.SplitSeq(path, ",") {
			locks = append(locks, p.getClient().Mutex(partPath, maxWait))
		}
		return rxlock.All(ctx, locks...)
	}
	return p.getClient().Mutex(path, maxWait).Acquire(ctx)
}
