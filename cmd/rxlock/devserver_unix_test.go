//go:build unix

package main

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// startDevServer starts a dev-server, and directs the clients and commands of env to it.
func (env *testEnv) startDevServer(listen string) *process {
	env.Helper()
	server := env.startRxlock("dev-server", "--listen", listen)
	env.addr = server.requireOutput(`listening on (127\.0\.0\.1:\d+)\n`)
	server.requireOutput("it keeps nothing")
	env.environ = append(env.environ, "RXLOCK_SERVERS="+env.addr)
	return server
}

// reserveAddress returns a loopback address on which nothing listens.
func (env *testEnv) reserveAddress() string {
	port, err := zkserver.ReservePort()
	require.NoError(env, err)
	env.Cleanup(port.Release)
	return port.Addr()
}

func TestDevServerServesUntilASignal(t *testing.T) {
	t.Parallel()
	for listen, sig := range map[string]syscall.Signal{"0": syscall.SIGINT, "localhost:0": syscall.SIGTERM, "127.0.0.1:0": syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			env := newTestEnv(t)
			server := env.startDevServer(listen)
			assert.Equal(t, "hello\n", env.startRxlock("run", "/demo", "echo", "hello").requireExit(0).stdout.String())
			hold := env.mustAcquire(env.connect("writer", rxlock.WithLogger(nil)).Mutex(env.path))
			require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state", []byte("42"))))
			assert.Equal(t, "42", env.startRxlock("get", "/state").requireExit(0).stdout.String())
			server.sendSignal(sig)
			assert.Empty(t, server.requireExit(0).stderr.String())
		})
	}
}

func TestDevServerErrors(t *testing.T) {
	env := newTestEnv(t)
	env.startDevServer("0")
	assert.Contains(t, env.startRxlock("dev-server", "--listen", env.addr).requireExit(exitFailed).stderr.String(), env.addr+": the port is in use")
	for argument, expected := range map[string]string{"2182": "--listen", "--tls": "--tls configures a client", "--listen=65536": "0 to 65535"} {
		assert.Contains(t, env.startRxlock("dev-server", "--listen=0", argument).requireExit(exitUsage).stderr.String(), expected)
	}
	help := env.startRxlock("dev-server", "--help").requireExit(0).stdout.String()
	assert.Contains(t, help, "--listen address")
	assert.NotContains(t, help, "--tls")
}

func TestDevServerSurvivesBadFrames(t *testing.T) {
	env := newTestEnv(t)
	env.startDevServer("0")
	hold := env.mustHold("holder")
	for _, input := range []string{"ruok", "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00", "\xff\xff\xff\xff", "\x00\x00\x00\x00", "\x00\x00\x00\x01x"} {
		conn, err := net.Dial("tcp", env.addr)
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
		_, err = io.WriteString(conn, input)
		require.NoError(t, err)
		_, err = conn.Read(make([]byte, 1))
		assert.ErrorIs(t, err, io.EOF, "%q", input)
		conn.Close()
	}
	require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state", nil)))
}

func TestDevServerServesCuratorAndKazoo(t *testing.T) {
	t.Parallel()
	for dialect, startLibrary := range map[string]func(testing.TB, string) *peers.Library{"CuratorReadWrite": peers.StartCurator, "Kazoo": peers.StartKazoo} {
		t.Run(dialect, func(t *testing.T) {
			env := newTestEnv(t)
			env.startDevServer("0")
			library := startLibrary(t, env.addr)
			first := library.NewPeer()
			second := library.NewPeer()
			for _, kind := range []peers.Kind{peers.Mutex, peers.Write, peers.Permit(1), peers.Election} {
				path := "/peers/" + string(kind)
				require.NoError(t, first.Lock(kind, path, testTimeout), kind)
				require.ErrorIs(t, second.Lock(kind, path, 100*time.Millisecond), peers.ErrBusy, kind)
				require.NoError(t, first.Unlock(path), kind)
				require.NoError(t, second.Lock(kind, path, testTimeout), kind)
			}
			env.startRxlock("run", "-n", "--dialect", dialect, "/peers/write", "true").requireExit(exitBusy)
			require.NoError(t, second.Unlock("/peers/write"))
			env.startRxlock("run", "--dialect", dialect, "/peers/write", "true").requireExit(0)
		})
	}
}

func TestRetryNoticeIsPrintedOnceAtATerminal(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"ls", "get", "watch", "top"} {
		t.Run(command, func(t *testing.T) {
			env := newTestEnv(t)
			address := env.reserveAddress()
			c := env.startConsole(binaryPath, command, "--servers", address, "--session-timeout=3", "/demo")
			c.requireOutput("^rxlock: .*refused; retrying.*rxlock dev-server --listen " + address + "\r\n")
			c.requireExit(exitUnreachable).requireOutput("^rxlock: .*refused\r\n")
		})
	}
}

func TestRunContinuesAfterTheRetryNotice(t *testing.T) {
	env := newTestEnv(t)
	address := env.reserveAddress()
	c := env.startConsole(binaryPath, "run", "--servers", address, "/demo", "echo", "hello")
	env.startDevServer(c.requireOutput(`dev-server --listen (\S+)\r\n`))
	c.requireExit(0).requireOutput("^hello")
}

func TestQueryReportsADisconnectAtATerminal(t *testing.T) {
	env := newTestEnv(t)
	server := env.startDevServer("0")
	env.mustAcquire(env.connect("holder", rxlock.WithLogger(nil)).Mutex(env.path))
	c := env.startConsole(binaryPath, "break", env.path)
	c.requireOutput(`\[y/N\]`)
	server.sendSignal(syscall.SIGTERM)
	c.requireOutput("disconnected from ZooKeeper; retrying")
}

func TestRetryNoticeIsOmittedWithoutATerminal(t *testing.T) {
	env := newTestEnv(t)
	stderr := env.startScript("true", "--servers", env.reserveAddress(), "--session-timeout=2").requireExit(exitUnreachable).stderr.String()
	assert.Regexp(t, `^rxlock: .*refused\n$`, stderr)
}

func TestRetryNoticeHasNoHintForAnEnsembleOrTLS(t *testing.T) {
	env := newTestEnv(t)
	address := env.reserveAddress()
	env.startConsole(binaryPath, "ls", "/demo", "--servers", address+","+env.reserveAddress()).requireOutput("refused; retrying\r\n")
	env.startConsole(binaryPath, "ls", "/demo", "--servers", address, "--tls").requireOutput("refused; retrying\r\n")
}
