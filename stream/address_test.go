package stream

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var validServerLists = map[string]string{
	"zk1":                        "zk1:2181",
	" zk1:1 ,\tzk2:02 ,\n":       "zk1:1,zk2:2",
	"zk1 zk2 zk1":                "zk1:2181,zk2:2181",
	"::1,[::2],[fe80::1%eth0]:7": "[::1]:2181,[::2]:2181,[fe80::1%eth0]:7",
	"127.0.0.1/":                 "127.0.0.1:2181",
	"zk_1.example.:1 /a:b/c/ ":   "zk_1.example.:1/a:b/c",
}

var invalidServerLists = map[string]string{
	"":                          "no server",
	" , /app":                   "no server",
	"zk1:":                      "port",
	"zk1:0":                     "port",
	"zk1:65536":                 "port",
	"zk1:2181;zk2:2181":         "host name",
	"zk1 2181":                  "host name",
	"[::1":                      "host name",
	"::1:2181":                  "brackets",
	"zk://zk1":                  "scheme",
	"zk1/app,zk2/app":           "once",
	"user:secret@zk1":           "credentials",
	"user:sec/ret@zk1":          "credentials",
	"zk1,user:secret":           "server 2",
	"zk1/app?password=secret":   "parameters",
	"zk1:2181/app zk2:2181/app": "once",
	"zk1/app\nzk2":              "once",
	"zk1/app;zk2/app":           "once",
	"zk1/app:2181":              "port",
}

func TestParseServers(t *testing.T) {
	for list, expected := range validServerLists {
		servers, chroot, err := ParseServers(list)
		require.NoError(t, err, list)
		require.Equal(t, expected, strings.Join(servers, ",")+chroot)
	}
	for list, expectedMessage := range invalidServerLists {
		_, _, err := ParseServers(list)
		require.ErrorContains(t, err, expectedMessage, list)
		require.NotContains(t, err.Error(), "sec")
	}
}

// Every accepted list yields valid addresses, and parses to the same result after formatting.
func FuzzParseServers(f *testing.F) {
	for _, lists := range []map[string]string{validServerLists, invalidServerLists} {
		for list := range lists {
			f.Add(list)
		}
	}
	f.Fuzz(func(t *testing.T, list string) {
		servers, chroot, err := ParseServers(list)
		if err != nil {
			return
		}
		for _, server := range servers {
			_, _, err := net.SplitHostPort(server)
			require.NoError(t, err)
		}
		reparsedServers, reparsedChroot, err := ParseServers(strings.Join(servers, ",") + chroot)
		require.NoError(t, err)
		require.Equal(t, servers, reparsedServers)
		require.Equal(t, chroot, reparsedChroot)
	})
}
