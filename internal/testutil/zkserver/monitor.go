package zkserver

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// SendCommand sends a four-letter word, such as "cons" or "wchs", and returns the response.
func (s *Server) SendCommand(word string) (string, error) { return s.sendCommand(word, 20*time.Second) }

func (s *Server) sendCommand(word string, timeout time.Duration) (string, error) {
	conn, err := net.DialTimeout("tcp", s.addr, timeout)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, word); err != nil {
		return "", err
	}
	response, err := io.ReadAll(conn)
	return string(response), err
}

// FetchMode returns "standalone", "leader", "follower" or "observer", or "" if the server is not serving
// or does not respond within a second.
func (s *Server) FetchMode() string { return s.fetchStatusField("Mode") }

// FetchVersion returns the release, such as "3.8.0", or "" if FetchMode would.
func (s *Server) FetchVersion() string {
	version, _, _ := strings.Cut(s.fetchStatusField("Zookeeper version"), "-")
	return version
}

// FetchZxid returns the last transaction that the server has applied. It fails if FetchMode would return "".
func (s *Server) FetchZxid() (int64, error) {
	zxid, err := strconv.ParseInt(s.fetchStatusField("Zxid"), 0, 64)
	if err != nil {
		return 0, fmt.Errorf("ZooKeeper at %s reports no zxid: %w", s.addr, err)
	}
	return zxid, nil
}

// fetchStatusField returns a field of the response to "srvr", or "" if there is none within a second.
func (s *Server) fetchStatusField(name string) string {
	response, _ := s.sendCommand("srvr", time.Second) // an error leaves the field empty
	_, rest, _ := strings.Cut(response, name+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// FetchEphemeralPaths returns the path of each ephemeral znode, from the server's table of sessions.
func (s *Server) FetchEphemeralPaths() (paths []string, err error) {
	response, err := s.SendCommand("dump")
	for line := range strings.Lines(response) {
		if strings.HasPrefix(line, "\t/") {
			paths = append(paths, strings.Trim(line, "\t\r\n"))
		}
	}
	return paths, err
}

// Metrics are the counts that one server reports in response to "mntr".
type Metrics struct {
	ZnodeCount, EphemeralCount, WatchCount int64
	// OutstandingRequestCount counts the requests that the server has received and not yet responded to.
	OutstandingRequestCount int64
}

// FetchMetrics requests the server's metrics.
func (s *Server) FetchMetrics() (Metrics, error) {
	response, err := s.SendCommand("mntr")
	if err != nil {
		return Metrics{}, err
	}
	values := map[string]string{}
	for line := range strings.Lines(response) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		values[name] = value
	}
	var m Metrics
	for name, field := range map[string]*int64{
		"zk_znode_count":          &m.ZnodeCount,
		"zk_ephemerals_count":     &m.EphemeralCount,
		"zk_watch_count":          &m.WatchCount,
		"zk_outstanding_requests": &m.OutstandingRequestCount,
	} {
		*field, err = strconv.ParseInt(values[name], 10, 64)
		if err != nil {
			return Metrics{}, fmt.Errorf("ZooKeeper at %s reports no %s: %.80q", s.addr, name, response)
		}
	}
	return m, nil
}
