package integration

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// simulateThrottling simulates a server that throttles one request in five, of any kind. The server
// receives a read of the root instead, and the client receives the error code -127.
func simulateThrottling(p *proxy.Proxy) (throttledCount *atomic.Int64) {
	const codeOffset, throttledCode = 4 + 8, -127
	throttledCount = new(atomic.Int64)
	random := rand.New(rand.NewPCG(1, 1))
	isThrottled := map[int32]bool{} // by xid
	p.Intercept(func(f proxy.Frame) proxy.Action {
		switch {
		case f.Op == proxy.OpHandshake || f.Xid() < 0:
		case f.Direction == proxy.Requests && random.IntN(5) == 0:
			isThrottled[f.Xid()] = true
			request := binary.BigEndian.AppendUint32(bytes.Clone(f.Body[:4]), uint32(proxy.OpExists))
			f.ReplaceBody(append(append(request, encodeString("/")...), 0))
		case f.Direction == proxy.Replies && isThrottled[f.Xid()]:
			throttledCount.Add(1)
			reply, _ := binary.Append(bytes.Clone(f.Body[:codeOffset]), binary.BigEndian, int32(throttledCode))
			f.ReplaceBody(reply)
		}
		return proxy.Forward
	})
	return throttledCount
}

func TestThrottledRequestsAreRetriedOnTheSameConnection(t *testing.T) {
	env := newTestEnv(t)
	const clientCount, workersPerClient, cycleCount = 2, 2, 5
	var clients []*rxlock.Client
	var throttledCounts []*atomic.Int64
	for i := range clientCount {
		c, p := env.newProxiedClient(fmt.Sprint(i))
		clients = append(clients, c)
		throttledCounts = append(throttledCounts, simulateThrottling(p))
	}
	counter := env.path + "-counter"
	env.createZnode(counter, "0")
	runConcurrently(t, clientCount*workersPerClient, func(worker int) error {
		c := clients[worker%clientCount]
		return repeatUntilError(cycleCount, func(int) error {
			return c.Mutex(env.path).Do(env.ctx, func(ctx context.Context, h *rxlock.Hold) error {
				data, err := c.Get(ctx, counter)
				if err != nil {
					return err
				}
				count, err := strconv.Atoi(string(data))
				if err != nil {
					return err
				}
				return h.Commit(ctx, rxlock.Put(counter, []byte(strconv.Itoa(count+1))))
			})
		})
	})
	data, _, err := env.admin.Get(counter)
	require.NoError(t, err)
	require.Equal(t, strconv.Itoa(clientCount*workersPerClient*cycleCount), string(data))
	for i, c := range clients {
		require.Positive(t, throttledCounts[i].Load())
		require.Zero(t, c.Stats().Reconnects)
	}
	env.waitForQueue()
}

func TestHardQuotaMatchesErrLimit(t *testing.T) {
	env, _ := newTestEnvWithServer(t, zkserver.WithJVMFlags("-Dzookeeper.enforceQuota=true"))
	env.createZnode(env.path, "")
	quota := "/zookeeper/quota" + env.path
	env.createZnode(quota, "")
	env.createZnode(quota+"/zookeeper_limits", "count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=2")
	env.createZnode(quota+"/zookeeper_stats", "count=0,bytes=0")

	h := env.mustLock(env.newClient("A").ReadLock(env.path))
	_, err := env.newClient("B").ReadLock(env.path).Lock(env.ctx)
	require.ErrorIs(t, err, rxlock.ErrLimit)
	require.ErrorContains(t, err, "quota")
	require.NoError(t, h.Check())
}
