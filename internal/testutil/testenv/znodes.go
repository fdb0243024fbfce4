package testenv

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/stream"
)

const (
	// ContainerCheckInterval is how often the server deletes empty containers, one level each time.
	ContainerCheckInterval = time.Minute
	// ForeignPrefix is a protected-znode prefix as Curator generates it.
	ForeignPrefix = "_c_01234567-89ab-cdef-0123-456789abcdef-"
)

// GetRawConn returns a plain ZooKeeper client. Unlike the other methods of Env, it takes
// paths that include env.Chroot.
func (env *Env) GetRawConn() *zk.Conn {
	env.Helper()
	if env.rawConn == nil {
		dial := func(network, _ string, _ time.Duration) (net.Conn, error) {
			return env.Dial(context.Background(), network, env.Addr)
		}
		// zk.Connect resolves host names, so it gets an IP literal, which dial ignores.
		conn, states, err := zk.Connect([]string{"127.0.0.1"}, SessionTimeout, zk.WithDialer(dial), zk.WithLogger(log.New(io.Discard, "", 0)))
		require.NoError(env, err)
		env.Cleanup(func() {
			conn.Close()
			MustDrain(env, states)
		})
		env.rawConn = conn
	}
	return env.rawConn
}

// CreateZnode creates a persistent znode, and any missing ancestors.
func (env *Env) CreateZnode(znode, data string) {
	env.Helper()
	if parent := path.Dir(znode); znode != "/" && env.GetStat(parent) == nil {
		env.CreateZnode(parent, "")
	}
	_, err := env.GetRawConn().Create(path.Join(env.Chroot, znode), []byte(data), 0, zk.WorldACL(zk.PermAll))
	require.NoError(env, err)
}

// CreateForeignContender creates an ephemeral sequential znode with the data "peer", as another library would.
func (env *Env) CreateForeignContender(pathPrefix string) {
	env.Helper()
	_, err := env.GetRawConn().Create(env.Chroot+pathPrefix, []byte("peer"), zk.FlagEphemeral|zk.FlagSequence, zk.WorldACL(zk.PermAll))
	require.NoError(env, err)
}

// GetStat returns the Stat of znode, or nil if it does not exist.
func (env *Env) GetStat(znode string) *zk.Stat {
	env.Helper()
	exists, stat, err := env.GetRawConn().Exists(path.Join(env.Chroot, znode))
	require.NoError(env, err)
	if !exists {
		return nil
	}
	return stat
}

// GetData returns the data of znode, which must exist.
func (env *Env) GetData(znode string) string {
	env.Helper()
	data, _, err := env.GetRawConn().Get(path.Join(env.Chroot, znode))
	require.NoError(env, err)
	return string(data)
}

// GetChildren returns the children of parent, without ACL anchors, sorted by sequence number.
// A missing parent has none.
func (env *Env) GetChildren(parent string) []string {
	env.Helper()
	names, _, err := env.GetRawConn().Children(env.Chroot + parent)
	if err != nil {
		require.ErrorIs(env, err, zk.ErrNoNode)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, stream.AnchorPrefix) })
	getSequence := func(name string) string { return name[strings.LastIndex(name, "-")+1:] }
	slices.SortFunc(names, func(a, b string) int { return strings.Compare(getSequence(a), getSequence(b)) })
	return names
}

// WaitForChildCount waits until GetChildren(parent) returns count names.
func (env *Env) WaitForChildCount(parent string, count int) {
	env.Helper()
	env.WaitUntil(fmt.Sprintf("%d children of %s", count, parent), func() bool { return len(env.GetChildren(parent)) == count })
}

// DeleteFirstChild deletes the first contender under parent, so that its holder loses the lock.
func (env *Env) DeleteFirstChild(parent string) {
	env.Helper()
	require.NoError(env, env.GetRawConn().Delete(path.Join(env.Chroot, parent, env.GetChildren(parent)[0]), -1))
}

// DeleteParent waits until parent is empty and deletes it, as the server's container check would.
func (env *Env) DeleteParent(parent string) {
	env.Helper()
	env.WaitForChildCount(parent, 0)
	if err := env.GetRawConn().Delete(env.Chroot+parent, -1); err != nil {
		require.ErrorIs(env, err, zk.ErrNoNode)
	}
}
