package peers

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

const (
	// responseTimeout bounds the wait for each response, in addition to the command's own timeout.
	responseTimeout = 90 * time.Second
	// testSessionTimeout is long enough that no session expires on a loaded machine.
	testSessionTimeout = 30 * time.Second
)

// A Library is a child process, which any number of peers use concurrently. It is safe for
// concurrent use.
type Library struct {
	*child.Process
	commands     io.WriteCloser
	stderr       bytes.Buffer  // may be read after the process has exited
	outputClosed chan struct{} // closed when readResponses has returned

	mu    sync.Mutex
	peers map[string]*Peer // by Peer.id
}

// Start runs the program, with no session. The caller must call Close.
func (p Program) Start() (*Library, error) {
	l := &Library{outputClosed: make(chan struct{}), peers: map[string]*Peer{}}
	cmd := exec.Command(p.executable, p.args...)
	cmd.Stderr = &l.stderr
	stdout, errOut := cmd.StdoutPipe()
	stdin, errIn := cmd.StdinPipe()
	if err := errors.Join(errOut, errIn); err != nil {
		return nil, err
	}
	process, err := child.Start(cmd)
	if err != nil {
		return nil, err
	}
	l.Process = process
	l.commands = stdin
	go l.readResponses(bufio.NewReader(stdout))
	return l, nil
}

// Close kills the process.
func (l *Library) Close() {
	l.Kill()
	<-l.outputClosed
}

// StartCurator connects Curator to servers until t ends, with one session for all peers. Without
// Curator it skips or fails as zkserver.SkipOrFailOnError does.
func StartCurator(t testing.TB, servers string) *Library {
	t.Helper()
	program, err := BuildCurator(t.TempDir())
	zkserver.SkipOrFailOnError(t, err)
	return startConnected(t, program, servers)
}

// StartKazoo is StartCurator for kazoo.
func StartKazoo(t testing.TB, servers string) *Library {
	t.Helper()
	program, err := FindKazoo()
	zkserver.SkipOrFailOnError(t, err)
	return startConnected(t, program, servers)
}

// startConnected runs program until t ends, and connects peer 0 to servers.
func startConnected(t testing.TB, program Program, servers string) *Library {
	t.Helper()
	l, err := program.Start()
	zkserver.SkipOrFailOnError(t, err)
	t.Cleanup(l.Close)
	zkserver.SkipOrFailOnError(t, l.NewPeer().Connect(SessionConfig{Servers: servers, Timeout: testSessionTimeout}))
	return l
}

// NewPeer returns a new peer, which has its own thread in the child process.
func (l *Library) NewPeer() *Peer {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &Peer{library: l, id: strconv.Itoa(len(l.peers)), responses: make(chan string, 1)}
	l.peers[p.id] = p
	return p
}

// readResponses sends each response to its peer, which has at most one command outstanding.
func (l *Library) readResponses(reader *bufio.Reader) {
	defer close(l.outputClosed)
	for {
		line, err := reader.ReadString('\n')
		id, response, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "\t")
		l.mu.Lock()
		p := l.peers[id]
		l.mu.Unlock()
		if err != nil || p == nil {
			return
		}
		p.responses <- response
	}
}

func (p *Peer) sendCommand(timeout time.Duration, fields ...string) error {
	_, err := p.sendQuery(timeout, fields...)
	return err
}

// sendQuery sends a command and returns the value in its response.
func (p *Peer) sendQuery(timeout time.Duration, fields ...string) (string, error) {
	// A failed write means that the process has exited, which waitForResponse reports.
	_, _ = io.WriteString(p.library.commands, p.id+"\t"+strings.Join(fields, "\t")+"\n")
	return p.waitForResponse(timeout)
}

func (p *Peer) waitForResponse(timeout time.Duration) (string, error) {
	select {
	case response := <-p.responses:
		switch status, value, _ := strings.Cut(response, "\t"); status {
		case "ok":
			return value, nil
		case "busy":
			return "", ErrBusy
		default:
			return "", fmt.Errorf("peer %s responded with status %q: %s", p.id, status, value)
		}
	case <-p.library.outputClosed:
	case <-time.After(timeout + responseTimeout):
	}
	p.library.Kill()
	return "", fmt.Errorf("peer %s did not respond within %v, or %w:\n%s", p.id, timeout+responseTimeout, ErrExited, &p.library.stderr)
}
