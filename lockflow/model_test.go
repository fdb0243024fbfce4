package lockflow_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/stream"
	"github.com/rxlock/rxlock/zktest"
)

// buildScript returns each kind of request that a machine sends, and each way in which one fails.
func buildScript() []stream.Request {
	const (
		dir    = "/root/a/b"
		first  = "/root/a/b/lock-0000000000"
		second = "/root/a/b/lock-0000000002"
		record = "/root/record"
	)
	set := func(path string, version int32) stream.Op {
		return stream.Op{Kind: stream.OpSetData, Path: path, Data: []byte(fmt.Sprint("v", version)), Version: version}
	}
	check := stream.Op{Kind: stream.OpCheck, Path: first, Version: stream.AnyVersion}
	newMulti := func(ops ...stream.Op) stream.Request { return &stream.Multi{Ops: ops} }
	create := func(parentCount int) stream.Request {
		return &stream.Create{Dir: dir, Name: "lock-", Data: "me", ParentCount: parentCount}
	}
	return []stream.Request{
		&stream.GetChildren{Dir: dir, Watch: true}, &stream.GetData{Path: dir, Watch: true},
		create(0), create(2), create(3), create(1), // neither watch was set
		&stream.GetData{Path: "/root"}, &stream.GetData{Path: dir, Watch: true}, &stream.Sync{Path: dir},
		&stream.GetChildren{Dir: dir, Watch: true}, create(0), create(0), // a watch fires once

		&stream.GetData{Path: first, Watch: true},
		newMulti(set(first, 0), set(first, 1)), newMulti(set(first, 2), set(first, 2)), &stream.GetData{Path: first, Watch: true},
		newMulti(check, stream.Op{Kind: stream.OpCreate, Path: record, Data: []byte("x")}),
		newMulti(check, stream.Op{Kind: stream.OpCreate, Path: record}),
		newMulti(stream.Op{Kind: stream.OpCreateContainer, Path: record + "/now"}, stream.Op{Kind: stream.OpDelete, Path: record + "/now"}),
		newMulti(check, set(record, 0)), &stream.GetData{Path: record},

		&stream.SetWatches{Paths: []string{dir + "/missing", second}, Since: math.MaxInt64}, &stream.SetWatches{Paths: []string{record}},

		&stream.Delete{Path: first, ParentCount: 1}, &stream.GetChildren{Dir: dir, Watch: true},
		&stream.Delete{Path: first}, &stream.Delete{Path: first, ParentCount: 1}, newMulti(check, set(record, 1)),
		&stream.Delete{Path: dir + "/lock-0000000003"},
		&stream.Delete{Path: second, ParentCount: 1, ParentVersion: 1}, &stream.Delete{Path: second, ParentCount: 3},
		&stream.Delete{Path: second, ParentCount: 2}, create(2), &stream.GetChildren{Dir: dir},

		&stream.Exists{Path: first}, &stream.Exists{Path: second}, &stream.Exists{Path: dir},
		&stream.Create{Dir: "/root/c/d", Name: "lock-", ParentCount: 2, Persistent: true}, &stream.GetData{Path: "/root/c"},
	}
}

// A transcript is events as text, with each zxid replaced by its rank.
type transcript struct {
	lines []string
	zxids []int64
}

// addEvent appends e, and reports whether it is the result of a request.
func (t *transcript) addEvent(e stream.Event) bool {
	getRank := func(zxid int64) int {
		if zxid != 0 && !slices.Contains(t.zxids, zxid) {
			t.zxids = append(t.zxids, zxid)
		}
		return slices.Index(t.zxids, zxid)
	}
	switch e := e.(type) {
	case stream.WatchEvent:
		t.lines = append(t.lines, fmt.Sprint(e))
	case stream.Result:
		line := fmt.Sprintf("%s: %v", describeRequest(e.Request), e.Err)
		switch {
		case e.Err != nil:
			line += fmt.Sprint(" at ", max(e.FailedOpIndex, 0))
		case describeRequest(e.Request) == "read /root": // its children include the ACL anchors, which the model lacks
			line += fmt.Sprint(e.Data, getRank(e.Stat.Czxid))
		case e.Name != "":
			line += fmt.Sprint(" ", e.Name, " ", getRank(e.Zxid))
		default:
			slices.Sort(e.Children)
			line += fmt.Sprint(e.Children, e.Data, getRank(e.Stat.Czxid), getRank(e.Stat.Pzxid), e.Stat.Version, e.Stat.NumChildren, e.Stat.Ephemeral)
		}
		t.lines = append(t.lines, line)
		return true
	}
	return false
}

// The simulation is valid only if the model server responds as package stream does on ZooKeeper.
func TestModelAnswersAsTheStreamDoes(t *testing.T) {
	var expected transcript
	model := newServer(t.Fatalf)
	modelConnection := newConnection()
	modelConnection.session = &session{client: &client{chroot: "/root", deletesParents: true}}
	modelConnection.requests = buildScript()
	model.connections = []*connection{modelConnection}
	for len(modelConnection.requests) > 0 {
		model.serveNext(modelConnection, 1)
	}
	for _, e := range modelConnection.events {
		expected.addEvent(e)
	}

	for name, startServer := range map[string]func(*testing.T) string{
		"embedded": func(t *testing.T) string { return zktest.Start(t).Addr() },
		"real":     func(t *testing.T) string { return zkserver.Start(t).Addr() },
	} {
		t.Run(name, func(t *testing.T) {
			conn := stream.New(stream.Config{Servers: []string{startServer(t)}, Chroot: "/root", Timeout: 40 * time.Second, Identity: "me"})
			conn.Start()
			defer conn.Close()
			defer time.AfterFunc(time.Minute, conn.Close).Stop()
			var actual transcript
			var streamConnection *stream.Connection
			unsent := buildScript()
			for item := range conn.Ordered().Observe() {
				connected, isConnected := item.V.(stream.Connected)
				if isConnected {
					streamConnection = connected.Connection
				} else if !actual.addEvent(item.V.(stream.Event)) {
					continue
				}
				if len(unsent) == 0 {
					break
				}
				streamConnection.Send(unsent[0])
				unsent = unsent[1:]
			}
			require.Equal(t, strings.Join(expected.lines, "\n"), strings.Join(actual.lines, "\n"))
		})
	}
}
