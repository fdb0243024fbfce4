package stream

import "container/list"

// A task is a request that is dropped if its caller stops waiting before it is sent. It is
// guarded by Connection.mu.
type task struct {
	request Request
	deliver func(Result)
	call    *call

	queue   *list.List // the list that has the task; nil once it is sent or canceled
	element *list.Element
}

func (conn *Connection) newTask(r Request, deliver func(Result)) *task {
	return &task{request: r, deliver: deliver, call: conn.newCall(r, deliver)}
}

// moveTo makes t the last task of queue.
func (t *task) moveTo(queue *list.List) {
	t.dequeue()
	t.queue = queue
	t.element = queue.PushBack(t)
}

// dequeue removes t from its queue, if it has one.
func (t *task) dequeue() {
	if t.queue != nil {
		t.queue.Remove(t.element)
		t.queue = nil
		t.element = nil
	}
}

// getFirstTask returns the first task of queue, or nil.
func getFirstTask(queue *list.List) *task {
	if queue.Len() == 0 {
		return nil
	}
	return queue.Front().Value.(*task)
}

// A taskLane sends its tasks in order.
type taskLane struct{ tasks list.List }

func (l *taskLane) isReady() bool { return l.tasks.Len() > 0 }
func (l *taskLane) popCall()      { getFirstTask(&l.tasks).dequeue() }

func (l *taskLane) peekCall() *call {
	if !l.isReady() {
		return nil
	}
	return getFirstTask(&l.tasks).call
}

// A Ticket lets the caller of one [Multi] cancel it. The zero value is ready for use.
type Ticket struct {
	conn *Connection
	task *task // nil until the Multi is passed to Send
}

// addTicketLocked queues r, which has a Ticket.
func (conn *Connection) addTicketLocked(r *Multi) {
	t := conn.newTask(r, conn.emitResult)
	*r.Ticket = Ticket{conn: conn, task: t}
	t.moveTo(&conn.multis.selectLane(t.call.byteCount).tasks)
}

// Cancel drops the Multi, and reports whether it did so before any of it was sent. Its [Result]
// then has the error [ErrCanceled], unless the connection has ended. Cancel must be called at
// most once, and not during the Send of the Multi.
func (t *Ticket) Cancel() (isUnsent bool) {
	if t.task == nil {
		return true
	}
	conn := t.conn
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if t.task.queue == nil {
		return false
	}
	t.task.dequeue()
	conn.wire.StartGoroutine(func() { conn.emitResult(Result{Request: t.task.request, Err: ErrCanceled, FailedOpIndex: -1}) })
	return true
}
