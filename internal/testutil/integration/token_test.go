package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A token consists of its znode's Czxid and a grant index, regardless of how the lock was granted
// and which server responded, while other writes race with the create.
func TestTokenContainsCzxid(t *testing.T) {
	e := reserveEnsemble(t, &followerMu)
	env := newTestEnvAt(t, e.Servers[0].Addr())
	env.createZnode("/foreign", "")
	paths := []func(server, round int) string{
		func(int, int) string { return "/contended" },
		func(int, int) string { return "/contended" },
		func(int, int) string { return "/foreign" },
		func(server, _ int) string { return fmt.Sprint("/alone/a", server) },
		func(server, _ int) string { return fmt.Sprint("/alone/b", server) },
		func(server, round int) string { return fmt.Sprint("/new/", server, "-", round) },
		func(_, round int) string { return fmt.Sprint("/raced/", round) },
	}
	var clients []*rxlock.Client
	var readers []*zk.Conn
	for i, server := range e.Servers {
		clients = append(clients, env.newClientAt(server.Addr(), fmt.Sprint(i)))
		readers = append(readers, zkserver.OpenSession(t, server.Addr()))
	}
	runConcurrently(t, len(paths)*len(clients), func(worker int) error {
		server := worker / len(paths)
		path := paths[worker%len(paths)]
		return repeatUntilError(testenv.ChooseSize(8, 30), func(round int) error {
			return clients[server].Mutex(path(server, round)).Do(env.ctx, func(_ context.Context, h *rxlock.Hold) error {
				return checkZxid(readers[server], fmt.Sprint(server), h)
			})
		})
	})
}

// checkZxid compares the token of h with its client's znode at the head of the queue. reader must
// use the same server as that client, so that it sees every change that the client has seen.
func checkZxid(reader *zk.Conn, identity string, h *rxlock.Hold) error {
	nodes, err := listContenders(reader, h.Path())
	if err != nil {
		return err
	}
	zxid := h.Token() >> 10
	for _, node := range nodes {
		owner, stat, err := reader.Get(node)
		switch {
		case errors.Is(err, zk.ErrNoNode), err == nil && string(owner) == identity && stat.Czxid < zxid:
			// A client need not wait for the deletion of its own released znode.
		case err != nil:
			return err
		case string(owner) != identity || stat.Czxid != zxid:
			return fmt.Errorf("%s holds with zxid %#x, but %s of %s has %#x", identity, zxid, node, owner, stat.Czxid)
		default:
			return nil
		}
	}
	return fmt.Errorf("%s is held with zxid %#x, which none of %q has", h.Path(), zxid, nodes)
}
