package stream

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/zktest"
)

// listAnchorACLs returns the ACL of each anchor in dir.
func listAnchorACLs(t *testing.T, admin *zk.Conn, dir string) (acls [][]ACL) {
	children, _, err := admin.Children(dir)
	require.NoError(t, err)
	for _, name := range children {
		if strings.HasPrefix(name, AnchorPrefix) {
			acl, _, err := admin.GetACL(Child(dir, name))
			require.NoError(t, err)
			acls = append(acls, acl)
		}
	}
	return acls
}

func TestAnchorsAreCreatedInTheShallowestPermittedDirectory(t *testing.T) {
	levels := []string{"/", "/corp", "/corp/team", "/corp/team/lock"}
	openACL := zk.WorldACL(zk.PermAll)
	unwritableACL := zk.WorldACL(zk.PermAll &^ zk.PermWrite)
	for firstOpenIndex, directory := range levels {
		t.Run(directory, func(t *testing.T) {
			server := zktest.Start(t).Addr()
			admin := zkserver.OpenSession(t, server)
			for _, dir := range levels[1:] {
				_, err := admin.Create(dir, nil, 0, openACL)
				require.NoError(t, err)
			}
			for _, dir := range levels[:firstOpenIndex] {
				_, err := admin.SetACL(dir, zk.WorldACL(zk.PermRead), -1)
				require.NoError(t, err)
			}
			isLockPath := firstOpenIndex == len(levels)-1
			for range 2 { // the second client finds the anchors of the first
				env := startClient(t, newTestConfig(server))
				env.Connection = env.nextEvent().(Connected).Connection
				path := env.mustCreate("/corp/team/lock", 0)
				require.NoError(t, env.mustRoundTrip(&Sync{Path: path}).Err)
				_, stat, err := admin.Exists(path)
				require.NoError(t, err)
				require.Equal(t, isLockPath, stat.Aversion == 1, "the ACL is set again only where it has no anchor")
			}
			for _, dir := range levels {
				var expected [][]ACL
				if dir == directory && !isLockPath {
					expected = [][]ACL{openACL, unwritableACL}
				}
				require.ElementsMatch(t, expected, listAnchorACLs(t, admin, dir), dir)
			}
		})
	}
}

func TestAnchorNamesDifferBetweenACLs(t *testing.T) {
	auth := []ACL{{Scheme: "auth", Perms: zk.PermAll}}
	var names []string
	for _, cfg := range []Config{
		{ACL: zk.WorldACL(zk.PermAll)},
		{ACL: zk.WorldACL(zk.PermRead)},
		{ACL: DigestACL("app", "first")},
		{ACL: DigestACL("app", "second")},
		{ACL: DigestACL("batch", "first")},
		{ACL: auth, Digest: "app:first"},
		{ACL: auth, Digest: "batch:first"},
		{ACL: auth, SASL: namedSASL{principal: "app"}},
		{ACL: auth, SASL: namedSASL{principal: "batch"}},
	} {
		name := formatAnchorName(&cfg, cfg.ACL)
		require.False(t, slices.Contains(names, name), "%+v", cfg)
		names = append(names, name)
	}
}

type namedSASL struct {
	SASL
	principal string
}

func (s namedSASL) Principal() string { return s.principal }
