package integration

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// foreignData has the length of parentMarker, so that only the data, not the Stat, distinguishes them.
const foreignData = "theirs"

// buildDeleteOps returns the operations that delete the tree at path, as far as it can be listed.
func (env *testEnv) buildDeleteOps(path string) (ops []any) {
	children, _, err := env.admin.Children(path)
	if err != nil {
		return nil
	}
	for _, child := range children {
		ops = append(ops, env.buildDeleteOps(path+"/"+child)...)
	}
	return append(ops, &zk.DeleteRequest{Path: path, Version: -1})
}

// replaceWithForeignZnode replaces env.path and its descendants with a foreign znode of the given
// version. It returns a function that checks that this znode is unmodified.
func (env *testEnv) replaceWithForeignZnode(version int32) (requireIntact func()) {
	env.Helper()
	env.waitUntil("the path is replaced", func() bool {
		ops := append(env.buildDeleteOps(env.path), &zk.CreateRequest{Path: env.path, Data: []byte(foreignData), Acl: openACL})
		for range version {
			ops = append(ops, &zk.SetDataRequest{Path: env.path, Data: []byte(foreignData), Version: -1})
		}
		_, err := env.admin.Multi(ops...)
		return err == nil
	})
	_, createdStat, err := env.admin.Exists(env.path)
	require.NoError(env, err)
	return func() {
		env.Helper()
		data, currentStat, err := env.admin.Get(env.path)
		require.NoError(env, err, "the foreign znode was deleted")
		require.Equal(env, foreignData, string(data), "the foreign znode was overwritten")
		require.Equal(env, createdStat.Mzxid, currentStat.Mzxid, "the foreign znode was written to")
	}
}

func TestReplacedParentIsUnmodifiedAtAnyVersion(t *testing.T) {
	t.Parallel()
	for nextStep, runNextStep := range map[string]func(env *testEnv, a *rxlock.Client, lastToken int64){
		"Close": func(*testEnv, *rxlock.Client, int64) {},
		"another lock": func(env *testEnv, a *rxlock.Client, lastToken int64) {
			require.Greater(env, env.mustLockAndRelease(a.Mutex(env.path)), lastToken)
			env.runLockCycles(a.Mutex(env.path), 2)
		},
	} {
		for _, cycleCount := range []int{1, 3} {
			for version := range int32(4) {
				t.Run(fmt.Sprint(cycleCount, " uses, version ", version, ", then ", nextStep), func(t *testing.T) {
					env := newTestEnv(t)
					a := env.newClient("A")
					env.runLockCycles(a.Mutex(env.path), cycleCount-1)
					token := env.mustLockAndRelease(a.Mutex(env.path))
					requireIntact := env.replaceWithForeignZnode(version)
					runNextStep(env, a, token)
					require.NoError(t, a.Close())
					requireIntact()
				})
			}
		}
	}
}

// Each request in the lifetime of a path is stalled in turn, while another client replaces the
// path's top level with a znode of the same version.
func TestReplacedParentIsUnmodifiedAfterAnyDelay(t *testing.T) {
	t.Parallel()
	for _, subpath := range []string{"", "/a"} {
		for _, cycleCount := range []int{1, 3} {
			t.Run(fmt.Sprint(len(subpath)/2+1, " levels used ", cycleCount, " times"), func(t *testing.T) {
				env := newTestEnv(t)
				a, p := env.newProxiedClient("A")
				env.exhaustEmptyParents(a, "")
				base := env.path
				n := 0
				for isInjected := true; isInjected; {
					n++
					env.path = fmt.Sprint(base, "-", n)
					isInjected = env.replaceDuringRequest(a, p, n, env.path+subpath, cycleCount)
				}
				require.Greater(t, n, 2*cycleCount, "too few requests were stalled")
			})
		}
	}
}

// replaceDuringRequest runs cycleCount lock cycles on a, a client that deletes its parents, and
// replaces env.path while the nth request is stalled. It reports whether there were at least n
// requests.
func (env *testEnv) replaceDuringRequest(a *rxlock.Client, p *proxy.Proxy, n int, lockPath string, cycleCount int) (isInjected bool) {
	topPath := env.path
	stalled := p.InterceptNth(n, func(f proxy.Frame) bool {
		return f.Direction == proxy.Requests && bytes.Contains(f.Body, []byte(topPath))
	}, proxy.ConstantHook(proxy.Stall))
	result := make(chan error, 1)
	go func() {
		checker := &invariantChecker{t: env}
		result <- repeatUntilError(cycleCount, func(int) error {
			// The replacement deletes a holder's znode along with the parent.
			if err := checker.runLockCycle(env.ctx, a.Mutex(lockPath), 0); !errors.Is(err, rxlock.ErrLost) {
				return err
			}
			return nil
		})
	}()
	env.waitUntil("a request is stalled, or the last cycle has ended", func() bool {
		isInjected = isClosed(stalled)
		return isInjected || len(result) > 0
	})
	if !isInjected {
		p.Intercept(nil)
		p.ClearFaults()
		require.NoError(env, <-result)
		return false
	}

	env.Logf("request %d is stalled", n)
	_, oldStat, err := env.admin.Exists(topPath)
	require.NoError(env, err)
	requireIntact := env.replaceWithForeignZnode(oldStat.Version)
	p.ClearFaults()
	assert.NoError(env, mustReceive(env, result, "the last release"))
	requireIntact()
	return true
}
