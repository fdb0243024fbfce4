package lockflow_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// This file formats the trace, which is the expected output in the scenario files.

func (env *testEnv) logNotification(req *request, n lockflow.Notification) {
	if env.logf == nil {
		return
	}
	text := strings.Fields("queued blocked failed granted suspended resumed revoked preempted lost unlocked released freeing freed written")[n.Kind]
	if token := req.Token(); n.Kind == lockflow.Granted {
		text += fmt.Sprintf(": zxid %d, index %d", token>>10, token&1023)
	} else if n.Err != nil {
		text += ": " + abbreviateNames(n.Err.Error())
	}
	env.logf("  %s %s", req.name, text)
}

// describeRequest formats a server request as the scenario files show it.
func describeRequest(serverRequest stream.Request) string {
	textIf := func(condition bool, text string) string {
		if condition {
			return text
		}
		return ""
	}
	var text string
	switch r := serverRequest.(type) {
	case *stream.Create:
		text = "create " + r.Dir + "/" + r.Name + textIf(r.ParentCount > 0, fmt.Sprint(" parents=", r.ParentCount)) + textIf(r.ParentCount > 0 && r.Persistent, " persistent")
		c, _ := contender.Parse(r.Name + "0000000000")
		text += textIf(c.Mode == contender.Shared, " read") + textIf(c.Role == contender.RoleCached, " cached")
		text += textIf(c.Priority != 0, fmt.Sprint(" priority=", c.Priority)) + textIf(c.Role == contender.RoleHolderless, " announcement")
	case *stream.Delete:
		text = "delete " + r.Path + textIf(r.ParentCount > 0, fmt.Sprint(" parents=", r.ParentCount))
	case *stream.GetChildren:
		text = "list " + r.Dir + textIf(r.Watch, " watch")
	case *stream.GetData:
		text = "read " + r.Path + textIf(r.Watch, " watch")
	case *stream.Exists:
		text = "exists " + r.Path
	case *stream.SetWatches:
		text = "watch " + strings.Join(r.Paths, " ")
	case *stream.Sync:
		text = "sync"
	case *stream.CloseSession:
		text = "end-session"
	case *stream.Multi:
		for i, op := range r.Ops {
			verb := strings.Fields("check make make-container set remove")[op.Kind]
			text += textIf(i > 0, ", ") + verb + " " + op.Path + textIf(len(op.Data) > 0 && op.Path != statePath && (len(op.Data) < 16 || op.Data[0] == 'r'), "="+string(op.Data))
		}
	}
	return abbreviateNames(text)
}

var znodeNamePattern = regexp.MustCompile(`_c_0{6}(\w\w)-0000-\w{4}-0000-\w{3}(\w{9})[-\w]*`)

// abbreviateNames replaces each znode name in text: the third znode of client a becomes a#3.
func abbreviateNames(text string) string {
	return znodeNamePattern.ReplaceAllStringFunc(text, func(name string) string {
		parts := znodeNamePattern.FindStringSubmatch(name)
		client, _ := strconv.ParseUint(parts[1], 16, 8)
		count, _ := strconv.ParseUint(parts[2], 16, 64)
		return fmt.Sprintf("%c#%d", rune(client), count)
	})
}
