package proxy

import (
	"bufio"
	"encoding/binary"
	"io"
	"slices"
)

// Op is a ZooKeeper opcode.
type Op int32

// The opcodes that tests match, and two pseudo-opcodes for frames that have none.
const (
	OpHandshake       Op = -100 // the first frame in each direction
	OpNotification    Op = 0    // a watch event
	OpCreate          Op = 1
	OpDelete          Op = 2
	OpExists          Op = 3
	OpGetData         Op = 4
	OpSetData         Op = 5
	OpPing            Op = 11
	OpGetChildren2    Op = 12
	OpMulti           Op = 14
	OpCreateContainer Op = 19
	OpAuth            Op = 100
	OpSASL            Op = 102
)

// maxFrameSize far exceeds ZooKeeper's frames; a longer frame belongs to another protocol.
const maxFrameSize = 64 << 20

// A Frame is one request, reply or watch event.
type Frame struct {
	Direction    Direction
	Op           Op     // for a reply, the opcode of its request
	ConnectionID int    // identifies the proxy's connection; starts at 1
	Body         []byte // the bytes after the length prefix; read-only

	raw *[]byte // the bytes to forward, with the length prefix
}

// Xid returns the number that pairs a request with its reply. It is negative
// for pings, credentials and watch events, and a handshake has none.
func (f Frame) Xid() int32 { return int32(binary.BigEndian.Uint32(f.Body)) }

// ReplaceBody forwards body instead of f.Body. Only the hook that received f may call it.
func (f Frame) ReplaceBody(body []byte) {
	*f.raw = append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

// Action is what the proxy does with a frame.
type Action int

// The actions.
const (
	Forward Action = iota // forward the frame
	Drop                  // discard the frame, and keep its connection open
	Stall                 // block the frame and those behind it on its connection, until ClearFaults
	Reset                 // discard the frame, and reset its connection
)

// A Hook chooses the Action for each frame. Calls are serialized. It may call any method of the
// proxy except Intercept and Close, and the effect applies to the current frame: after Blackhole,
// for example, that frame is blocked.
type Hook func(Frame) Action

// Intercept replaces the hook; nil forwards every frame. The proxy must have been created WithFrames.
func (p *Proxy) Intercept(hook Hook) {
	if !p.isFramed {
		panic("proxy: Intercept needs WithFrames")
	}
	p.hookMu.Lock()
	defer p.hookMu.Unlock()
	p.hook = hook
}

// InterceptNth replaces the hook with one that calls hook for the nth subsequent frame that satisfies
// match, counting from 1, and forwards all others. The channel is closed when hook has returned.
func (p *Proxy) InterceptNth(n int, match func(Frame) bool, hook Hook) <-chan struct{} {
	triggered := make(chan struct{})
	p.Intercept(func(f Frame) Action {
		if n == 0 || !match(f) {
			return Forward
		}
		n--
		if n > 0 {
			return Forward
		}
		defer close(triggered)
		return hook(f)
	})
	return triggered
}

// MatchFrames selects the frames in direction d that have one of ops, or any if none
// is given.
func MatchFrames(d Direction, ops ...Op) func(Frame) bool {
	return func(f Frame) bool {
		return f.Direction == d && (len(ops) == 0 || slices.Contains(ops, f.Op))
	}
}

// ConstantHook returns a hook that returns a for every frame.
func ConstantHook(a Action) Hook { return func(Frame) Action { return a } }

// readFrames calls forward with each frame of src that the hook does not discard.
func (c *connection) readFrames(d Direction, src io.Reader, forward func([]byte)) {
	in := bufio.NewReaderSize(src, bufferSize)
	for isFirst := true; ; isFirst = false {
		header, err := in.Peek(4)
		if err != nil {
			return
		}
		size := binary.BigEndian.Uint32(header)
		if size < 8 || size > maxFrameSize {
			return
		}
		raw := make([]byte, 4+size)
		if _, err := io.ReadFull(in, raw); err != nil {
			return
		}
		action := c.runHook(d, &raw, isFirst)
		switch action {
		case Forward, Stall:
			forward(raw)
		case Reset:
			c.close(true)
		case Drop:
		}
	}
}

// runHook determines the frame's opcode and returns the hook's action for it.
func (c *connection) runHook(d Direction, raw *[]byte, isFirst bool) Action {
	p := c.proxy
	p.hookMu.Lock()
	defer p.hookMu.Unlock()

	frame := Frame{Direction: d, ConnectionID: c.id, Body: (*raw)[4:], raw: raw}
	xid := frame.Xid()
	switch {
	case isFirst:
		frame.Op = OpHandshake
	case d == Requests:
		frame.Op = Op(binary.BigEndian.Uint32(frame.Body[4:]))
		c.opsByXid[xid] = frame.Op
	default:
		frame.Op = c.opsByXid[xid] // a watch event has no request, and so gets OpNotification
		if xid >= 0 {              // negative xids are reused, always with one opcode
			delete(c.opsByXid, xid)
		}
	}
	if p.hook == nil {
		return Forward
	}
	// Set isStalled before the hook runs and clear it afterwards. Otherwise a ClearFaults by a
	// goroutine that the hook wakes could precede the stall.
	c.setStalled(d, true)
	action := p.hook(frame)
	if action != Stall {
		c.setStalled(d, false)
	}
	return action
}
