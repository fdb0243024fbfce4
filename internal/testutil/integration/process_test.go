package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// holderEnv is the variable with the server list that makes the test binary call runHolder.
const holderEnv = "RXLOCK_INTEGRATION_HOLDER"

// runHolder acquires the locks at paths and prints the last one's token. For each line of input it
// then prints whether Check reports that hold as lost.
func runHolder(servers string, paths []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	c, err := rxlock.Connect(ctx, servers, rxlock.WithIdentity("child"), rxlock.WithSessionTimeout(shortSessionTimeout))
	if err != nil {
		return err
	}
	defer c.Close()
	var h *rxlock.Hold
	for _, path := range paths {
		h, err = c.Mutex(path).Lock(ctx)
		if err != nil {
			return err
		}
	}
	fmt.Println(h.Token())
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		fmt.Println(errors.Is(h.Check(), rxlock.ErrLost))
	}
	return nil
}

// A holderProcess is a child that runs runHolder.
type holderProcess struct {
	*child.Process
	stdin  io.Writer
	stdout *bufio.Reader
	token  int64
}

func (env *testEnv) startHolder(paths ...string) *holderProcess {
	env.Helper()
	self, err := os.Executable()
	require.NoError(env, err)
	cmd := exec.CommandContext(env.ctx, self, paths...)
	cmd.Env = append(os.Environ(), holderEnv+"="+env.addr)
	cmd.Stderr = env.Output()
	in, err := cmd.StdinPipe()
	require.NoError(env, err)
	out, err := cmd.StdoutPipe()
	require.NoError(env, err)
	process, err := child.Start(cmd)
	require.NoError(env, err)
	env.Cleanup(process.Kill)

	p := &holderProcess{Process: process, stdin: in, stdout: bufio.NewReader(out)}
	_, err = fmt.Fscanln(p.stdout, &p.token)
	require.NoError(env, err)
	return p
}

// A fencedStore rejects a write whose token is below highestToken.
type fencedStore struct{ highestToken int64 }

func (f *fencedStore) write(token int64) (accepted bool) {
	f.highestToken = max(f.highestToken, token)
	return token == f.highestToken
}

func TestWaiterIsGrantedAfterHolderIsKilled(t *testing.T) {
	env := newTestEnv(t)
	holder := env.startHolder(env.path)
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
	env.requirePending(b)
	holder.Kill()
	require.Greater(t, env.requireGranted(b).Token(), holder.token)
}

func TestPausedHolderDetectsLossOnResume(t *testing.T) {
	env := newTestEnv(t)
	holder := env.startHolder(env.path)
	var store fencedStore
	require.True(t, store.write(holder.token))
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))

	require.NoError(t, holder.Pause())
	require.True(t, store.write(env.requireGranted(b).Token()))
	// The input line is buffered in the pipe, so that Check runs immediately after Resume.
	_, err := fmt.Fprintln(holder.stdin)
	require.NoError(t, err)
	require.NoError(t, holder.Resume())

	var lost bool
	_, err = fmt.Fscanln(holder.stdout, &lost)
	require.NoError(t, err)
	require.True(t, lost, "Check passed after the lock was granted to B")
	require.False(t, store.write(holder.token))
}
