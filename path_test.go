package rxlock_test

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// escapedSegments maps a text to its path segment. Releases that share a lock must agree on these.
var escapedSegments = map[string]string{
	"order-42":          "order-42",
	"Zoë & 東京":          "Zoë & 東京",
	"":                  "%",
	"%":                 "%25",
	"a/b":               "a%2Fb",
	"a%2Fb":             "a%252Fb",
	".":                 "%2E",
	"..":                ".%2E",
	"...":               "...",
	"zookeeper":         "zookeepe%72",
	"a\x00\n\xff":       "a%00%0A%FF",
	"🔒":                 "%F0%9F%94%92",
	"\ufffd":            "%EF%BF%BD",
	"a-lock-0000000001": "a-lock-000000000%31",

	strings.Repeat("a", 255): strings.Repeat("a", 255),
	strings.Repeat("a", 256): strings.Repeat("a", 128) + "%#02d7160d77e18c6447be80c2e355c7ed4388545271702c50253b0914c65ce5fe",
}

func TestPathEscapeIsFixed(t *testing.T) {
	for text, expected := range escapedSegments {
		require.Equal(t, expected, rxlock.PathEscape(text))
	}
}

// The digest pins the results of the first release, which reserved the names that it could parse as contenders.
func TestReservedContenderNamesAreFixed(t *testing.T) {
	var table strings.Builder
	for _, start := range []string{"", "a", "a-", "_c_01234567-89ab-cdef-0123-456789abcdef-"} {
		for _, marker := range []string{
			"", "lock-", "read-lock-", "permits3-lock-", "permits0-lock-", "latch-", "lease-", "Lock-", "lock_",
			"__lock__", "__rlock__", "__READ__", "__WRIT__", "__WRITE__", "member_", "n_",
		} {
			for _, number := range []string{
				"", "1", "000000001", "0000000001", "00000000001", "2147483647", "2147483648", "9999999999",
				"-000000001", "-0000000001", "-000000000", "-2147483648", "-2147483649", "+000000001", "000000000a", "0000000001\n",
			} {
				text := start + marker + number
				fmt.Fprintln(&table, rxlock.PathEscape(text), rxlock.CheckPath("/"+text) == nil, rxlock.CheckPath("/"+text+"/x") == nil)
			}
		}
	}
	require.Equal(t, "db3c27d2b3300f005beb21a09356924004c618260f4b6b27846d71a5302d49a8", fmt.Sprintf("%x", sha256.Sum256([]byte(table.String()))))
}

func TestEscapedTextsAreDistinctLocks(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/x"))
		for text := range escapedSegments {
			require.NoError(env, testenv.GetError(c.Mutex("/x/"+rxlock.PathEscape(text)).TryLock(env.Ctx)))
		}
		require.Len(env, env.GetChildren("/x"), len(escapedSegments)+1)
		require.Len(env, env.GetContenders(c.Mutex("/x")), 1)
	})
}

func FuzzPathEscape(f *testing.F) {
	for text, escaped := range escapedSegments {
		f.Add(text, escaped)
		f.Add(strings.Repeat(text, 300), strings.Repeat(text, 301))
	}
	f.Fuzz(func(t *testing.T, text, other string) {
		segment := rxlock.PathEscape(text)
		require.NoError(t, rxlock.CheckPath("/"+segment))
		require.NotContains(t, segment, "/")
		require.LessOrEqual(t, len(segment), 255)
		require.Equal(t, text == other, segment == rxlock.PathEscape(other))
		if text != "" && !strings.Contains(segment, "%#") {
			// A segment that decodes to text cannot be the segment of another text.
			decoded, err := url.PathUnescape(segment)
			require.NoError(t, err)
			require.Equal(t, text, decoded)
		}
	})
}

func TestInvalidPathFailsWithoutANetworkCall(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, counter := env.MustConnectCounting("a")
		before := counter.RequestCount.Load()
		for path, cause := range map[string]string{
			"":                               "start with a slash",
			"orders":                         "start with a slash",
			"/":                              "empty segment",
			"/orders/":                       "empty segment",
			"/orders//7":                     "empty segment",
			"/orders/.":                      `"."`,
			"/orders/../x":                   `".."`,
			"/a\x00":                         "U+0000",
			"/a\n":                           "U+000A",
			"/🔒":                             "PathEscape",
			"/\xff":                          "UTF-8",
			"/x/a-lock-0000000001":           "contender",
			"/" + strings.Repeat("x", 1<<20): "1024",
			strings.Repeat("/x", 65):         "64 segments",
		} {
			require.ErrorIs(env, rxlock.CheckPath(path), rxlock.ErrInvalidPath)
			requireUnusable(env, c.Mutex(path), rxlock.ErrInvalidPath, cause)
		}
		require.ErrorIs(env, rxlock.CheckPath("/zookeeper/quota"), rxlock.ErrInvalidPath)
		require.ErrorIs(env, testenv.GetError(c.Locks(env.Ctx, "orders")), rxlock.ErrInvalidPath)
		env.Sleep(testenv.SettleTime)
		require.Equal(env, before, counter.RequestCount.Load())
	})
}

func TestLongestAndDeepestPathsWork(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		longest := "/" + strings.Repeat("x", 1023-len(env.Chroot))
		deepest := strings.Repeat("/x", 63)
		for path, excessSuffix := range map[string]string{longest: "x", deepest: "/x"} {
			env.MustRelease(env.MustHold(c.Mutex(path)))
			env.RequireFailed(c.Mutex(path+excessSuffix).Acquire(env.Ctx), rxlock.ErrInvalidPath)
		}
	})
}
