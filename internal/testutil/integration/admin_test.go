package integration

import (
	"cmp"
	"errors"
	"regexp"
	"slices"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
)

var (
	openACL          = zk.WorldACL(zk.PermAll)
	contenderPattern = regexp.MustCompile(`(?:lock-|lock__|__READ__|__WRIT__|latch-|lease-)(-?\d+)$`)
)

// listContenders returns the paths of the contenders under path, in sequence order.
func listContenders(conn *zk.Conn, path string) ([]string, error) {
	children, _, err := conn.Children(path)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return nil, err
	}
	var nodes []string
	for _, name := range children {
		if contenderPattern.MatchString(name) {
			nodes = append(nodes, path+"/"+name)
		}
	}
	sequence := func(node string) string { return contenderPattern.FindStringSubmatch(node)[1] }
	slices.SortFunc(nodes, func(a, b string) int { return cmp.Compare(sequence(a), sequence(b)) })
	return nodes, nil
}

// listQueue returns the paths of the contenders under env.path, in sequence order.
func (env *testEnv) listQueue() []string {
	env.Helper()
	nodes, err := listContenders(env.admin, env.path)
	require.NoError(env, err)
	return nodes
}

// waitForQueue waits until the data of the contenders under env.path equals expected, in order.
func (env *testEnv) waitForQueue(expected ...string) {
	env.Helper()
	var actual []string
	pollUntil(func() bool {
		actual = nil
		for _, node := range env.listQueue() {
			name, _, _ := env.admin.Get(node) // a znode that was just deleted has no data
			actual = append(actual, string(name))
		}
		return slices.Equal(actual, expected)
	})
	require.Equal(env, expected, actual, "the queue")
}

// createZnode creates a persistent znode, as a program without rxlock would.
func (env *testEnv) createZnode(path, data string) {
	env.Helper()
	_, err := env.admin.Create(path, []byte(data), 0, openACL)
	require.NoError(env, err)
}

func (env *testEnv) deleteZnode(path string) {
	env.Helper()
	require.NoError(env, env.admin.Delete(path, -1))
}

func (env *testEnv) hasZnode(path string) bool {
	env.Helper()
	exists, _, err := env.admin.Exists(path)
	require.NoError(env, err)
	return exists
}

func (env *testEnv) waitUntilDeleted(path string) {
	env.Helper()
	env.waitUntil(path+" is deleted", func() bool { return !env.hasZnode(path) })
}
