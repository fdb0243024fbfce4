package zkserver_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"os"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withSession calls use with a new session on s.
func withSession(t *testing.T, s *zkserver.Server, use func(*zk.Conn)) {
	t.Helper()
	conn, events, err := zk.Connect([]string{s.Addr()}, 20*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	use(conn)
	conn.Close()
	for range events { // closes when the connection's goroutines have ended
	}
}

func createZnode(t *testing.T, s *zkserver.Server, path string) {
	t.Helper()
	withSession(t, s, func(conn *zk.Conn) {
		_, err := conn.Create(path, nil, 0, zk.WorldACL(zk.PermAll))
		require.NoError(t, err)
	})
}

func getZnodeCount(t *testing.T, s *zkserver.Server) int64 {
	t.Helper()
	m, err := s.FetchMetrics()
	require.NoError(t, err)
	return m.ZnodeCount
}

func TestServerKeepsOrLosesItsData(t *testing.T) {
	t.Parallel()
	s := zkserver.Start(t)
	initialCount := getZnodeCount(t, s)
	createZnode(t, s, "/kept")

	s.Kill()
	require.Empty(t, s.FetchMode())
	require.NoError(t, s.Restart())
	require.Equal(t, initialCount+1, getZnodeCount(t, s))

	require.NoError(t, s.Pause())
	require.Empty(t, s.FetchMode())
	require.NoError(t, s.Resume())
	require.NoError(t, s.WaitUntilServing())

	require.NoError(t, s.RestartEmpty())
	require.Equal(t, initialCount, getZnodeCount(t, s))
}

func TestPartitionedFollowerLags(t *testing.T) {
	t.Parallel()
	e := zkserver.StartEnsemble(t, zkserver.WithPeerProxies())
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	before := getZnodeCount(t, leader)

	waitForZnodeCount := func(expected int64) {
		require.Eventually(t, func() bool {
			m, err := followers[0].FetchMetrics()
			return err == nil && m.ZnodeCount == expected
		}, time.Minute, 20*time.Millisecond)
	}

	for i, partition := range []func(*zkserver.Server) (func(), error){e.Partition, e.PartitionInbound} {
		heal, err := partition(followers[0])
		require.NoError(t, err)
		createZnode(t, leader, fmt.Sprint("/blocked", i))
		require.Equal(t, before+int64(i), getZnodeCount(t, followers[0]))
		heal()
		waitForZnodeCount(before + int64(i) + 1)
	}

	// A follower whose acknowledgements are blocked still receives what the others commit.
	_, err = e.PartitionOutbound(followers[0])
	require.NoError(t, err)
	createZnode(t, leader, "/received")
	waitForZnodeCount(before + 3)
}

func TestMutualTLSRequiresACertificate(t *testing.T) {
	t.Parallel()
	certs, err := zkserver.NewCerts(t.TempDir(), "127.0.0.1")
	require.NoError(t, err)
	s := zkserver.Start(t, zkserver.WithMutualTLS(certs))
	sendRuok := func(clientCerts ...tls.Certificate) string {
		conn, err := tls.Dial("tcp", s.TLSAddr(), &tls.Config{RootCAs: certs.Roots, Certificates: clientCerts})
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "ruok") // a rejection shows in the response
		response, _ := io.ReadAll(conn)
		return string(response)
	}
	require.Eventually(t, func() bool { return sendRuok(certs.Client) == "imok" }, time.Minute, 50*time.Millisecond)
	require.NotEqual(t, "imok", sendRuok())
}

func TestFailedStartShowsTheServersOutput(t *testing.T) {
	t.Parallel()
	_, err := zkserver.Classpath()
	zkserver.SkipOrFailOnError(t, err)
	_, err = zkserver.New(zkserver.WithJVMFlags("-XX:+NoSuchFlag"))
	require.ErrorContains(t, err, "NoSuchFlag")
}

func TestMissingJava(t *testing.T) {
	t.Setenv("PATH", os.DevNull)
	_, err := zkserver.New()
	require.ErrorIs(t, err, zkserver.ErrNotInstalled)
}
