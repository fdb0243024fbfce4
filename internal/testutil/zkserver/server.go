// Package zkserver runs real ZooKeeper as child processes on loopback: one
// [Server], or an [Ensemble].
//
// Tests call [Start], [StartEnsemble], [Share] or [ShareEnsemble], which skip the
// test when ZooKeeper is not installed. Other programs call [New] or [NewEnsemble].
// Debian's package is the default; ZOOKEEPER_HOME names an unpacked release.
package zkserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// startTimeout is long, since many JVMs may be starting on few cores.
const startTimeout = 90 * time.Second

var errNotRunning = errors.New("ZooKeeper is not running")

// A Server is one ZooKeeper process, with ports and data that persist across restarts. It is safe
// for concurrent use.
type Server struct {
	id      int // myid in the ensemble; starts at 1
	dir     string
	args    []string
	config  []string
	ports   []*Port
	addr    string
	tlsAddr string
	// observerMasterAddr is where the server accepts observers while it is a follower.
	observerMasterAddr string

	mu        sync.Mutex
	classpath string
	process   *child.Process // nil while killed
}

// New starts a standalone server and waits until it serves. The caller must Close it.
func New(opts ...Option) (*Server, error) {
	s, err := prepareServer(1, newOptions(opts))
	if err != nil {
		return nil, err
	}
	if err := s.Restart(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// prepareServer creates a server's directory and reserves its client ports.
func prepareServer(id int, o options) (*Server, error) {
	classpath, err := findClasspath(o.home)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "zkserver")
	if err != nil {
		return nil, err
	}
	s := &Server{id: id, dir: dir, classpath: classpath}
	if o.jaasConfig != "" {
		file := filepath.Join(dir, "jaas.conf")
		if err := os.WriteFile(file, []byte(o.jaasConfig), 0o600); err != nil {
			s.Close()
			return nil, err
		}
		o.jvmFlags = append(slices.Clone(o.jvmFlags), "-Djava.security.auth.login.config="+file)
	}
	s.args = slices.Concat([]string{
		"-XX:-UsePerfData", "-XX:+DisableAttachMechanism",
		"-Djava.net.preferIPv4Stack=true",
		"-Dzookeeper.jmx.log4j.disable=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
	}, o.jvmFlags, []string{"org.apache.zookeeper.server.quorum.QuorumPeerMain", s.configFile()})
	s.config = append(slices.Clone(o.config), "dataDir="+formatConfigPath(s.DataDir()))

	s.addr, err = s.configurePort("clientPort")
	if err == nil && o.hasTLS {
		s.tlsAddr, err = s.configurePort("secureClientPort")
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// configurePort reserves a port and configures it under key.
func (s *Server) configurePort(key string) (addr string, err error) {
	port, err := s.reservePort()
	if err != nil {
		return "", err
	}
	s.config = append(s.config, key+"="+strconv.Itoa(port.Number))
	return port.Addr(), nil
}

// reservePort returns a port that Close releases.
func (s *Server) reservePort() (*Port, error) {
	port, err := ReservePort()
	if err == nil {
		s.ports = append(s.ports, port)
	}
	return port, err
}

// Addr returns the host and port for clients.
func (s *Server) Addr() string { return s.addr }

// TLSAddr returns the host and port for TLS clients, or "" without a TLS option.
func (s *Server) TLSAddr() string { return s.tlsAddr }

// DataDir returns the directory of the snapshots and the transaction log.
func (s *Server) DataDir() string { return filepath.Join(s.dir, "data") }

func (s *Server) configFile() string { return filepath.Join(s.dir, "zoo.cfg") }
func (s *Server) logFile() string    { return filepath.Join(s.dir, "output.log") }

// formatConfigPath formats path for zoo.cfg, where a backslash is an escape character.
func formatConfigPath(path string) string { return filepath.ToSlash(path) }

// ReadOutput returns the server's output since its last start.
func (s *Server) ReadOutput() string {
	text, _ := os.ReadFile(s.logFile()) // a missing file means no output
	return string(text)
}

// Kill ends the process as a crash would, and keeps its ports and data.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.killLocked()
}

func (s *Server) killLocked() {
	if s.process != nil {
		s.process.Kill()
		s.process = nil
	}
}

// Launch kills the process if it runs, and starts another on the same ports and
// data. It does not wait: a member of an ensemble serves only with a quorum.
func (s *Server) Launch() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.killLocked()
	if err := errors.Join(
		os.MkdirAll(s.DataDir(), 0o700),
		os.WriteFile(filepath.Join(s.DataDir(), "myid"), []byte(strconv.Itoa(s.id)), 0o600),
		os.WriteFile(s.configFile(), []byte(strings.Join(s.config, "\n")), 0o600),
	); err != nil {
		return err
	}
	output, err := os.Create(s.logFile())
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command("java", append([]string{"-cp", s.classpath}, s.args...)...)
	cmd.Stdout = output
	cmd.Stderr = output
	s.process, err = child.Start(cmd)
	return err
}

// Restart is Launch, then WaitUntilServing.
func (s *Server) Restart() error {
	if err := s.Launch(); err != nil {
		return err
	}
	return s.WaitUntilServing()
}

// Upgrade is Restart with the release that is unpacked in home.
func (s *Server) Upgrade(home string) error {
	classpath, err := findClasspath(home)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.classpath = classpath
	s.mu.Unlock()
	return s.Restart()
}

// RestartEmpty is Restart with all data lost.
func (s *Server) RestartEmpty() error {
	s.Kill()
	if err := os.RemoveAll(s.DataDir()); err != nil {
		return err
	}
	return s.Restart()
}

// WaitUntilServing waits until the server accepts sessions.
func (s *Server) WaitUntilServing() error {
	return s.withProcess(func(process *child.Process) error {
		timeout := time.After(startTimeout)
		for s.FetchMode() == "" {
			select {
			case <-process.Done():
				return fmt.Errorf("ZooKeeper at %s exited:\n%s", s.addr, s.ReadOutput())
			case <-timeout:
				return fmt.Errorf("ZooKeeper at %s is not serving after %v:\n%s", s.addr, startTimeout, s.ReadOutput())
			case <-time.After(25 * time.Millisecond):
			}
		}
		return nil
	})
}

// Pause suspends the process: connections are accepted, but get no response.
func (s *Server) Pause() error { return s.withProcess((*child.Process).Pause) }

// Resume undoes Pause.
func (s *Server) Resume() error { return s.withProcess((*child.Process).Resume) }

func (s *Server) withProcess(action func(*child.Process) error) error {
	s.mu.Lock()
	process := s.process
	s.mu.Unlock()
	if process == nil {
		return errNotRunning
	}
	return action(process)
}

// Close kills the server, releases its ports and deletes its data.
func (s *Server) Close() {
	s.Kill()
	for _, port := range s.ports {
		port.Release()
	}
	os.RemoveAll(s.dir)
}
