package contract_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// Other releases and other libraries read these names and data.
func TestZnodeFormatIsFixed(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		const start = `^_c_[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}`
		c := env.MustConnect("wörker 7")
		for l, ending := range map[*rxlock.Lock]string{
			c.Mutex("/m"):         `-lock-0000000000$`,
			c.ReadLock("/r"):      `-read-lock-0000000000$`,
			c.Semaphore("/s", 12): `-permits12-lock-0000000000$`,
		} {
			env.MustHold(l)
			names := env.GetChildren(l.Path())
			require.Len(env, names, 1)
			require.Regexp(env, start+ending, names[0])
			node := l.Path() + "/" + names[0]
			require.Equal(env, "wörker 7", env.GetData(node))
			require.NotZero(env, env.GetStat(node).EphemeralOwner)
			require.NoError(env, l.RequestRevoke(env.Ctx))
			env.WaitUntil("the holder to restore its node data", func() bool { return env.GetData(node) == "wörker 7" })
			require.EqualValues(env, 3, env.GetStat(node).Version%4, "the version must encode the revocation request")
		}
		for parent, data := range map[string]string{"/": "", "/m": "rxlock"} {
			require.Equal(env, data, env.GetData(parent))
			require.Zero(env, env.GetStat(parent).Version)
		}
	})
}

func TestForeignAndUnknownMarkersCountAsExclusive(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		l := env.MustConnect("a").ReadLock("/x")
		for _, name := range []string{testenv.ForeignPrefix + "lock-", testenv.ForeignPrefix + "future-lock-"} {
			env.CreateForeignContender("/x/" + name)
			env.RequireBusy(l)
			env.WaitForChildCount("/x", 1)
			env.DeleteFirstChild("/x")
		}
		env.MustHold(l)
	})
}
