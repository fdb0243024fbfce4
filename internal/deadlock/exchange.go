package deadlock

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rxlock/rxlock/internal/rpc"
	"github.com/rxlock/rxlock/stream"
)

// maxPublishedPathBytes bounds the paths of a client's reports, which add to the ephemeral paths
// that the server must delete in one transaction when the session ends.
const maxPublishedPathBytes = 256 << 10

// An exchange writes the reports of one client to ZooKeeper, and reads those of others.
type exchange struct {
	stream   *stream.Client
	clientID string

	// published has each report that may exist, by the path of its lock. The value is its data, or
	// nil if that is unknown.
	published      map[string][]byte
	publishedBytes int // the total length of their paths
	cost           int // the requests sent and the names listed
}

func (e *exchange) getPath(dir string) string { return reportKey{e.clientID, dir}.getPath() }

func (e *exchange) sendRequests(ctx context.Context, requests []stream.Request) ([]stream.Result, error) {
	e.cost += len(requests)
	return rpc.Send(ctx, e.stream, requests...)
}

// publish makes the client's znodes equal reports. It also rewrites those of dirsToRewrite that have
// not changed. It returns after every write has been answered, unless ctx ends.
func (e *exchange) publish(ctx context.Context, reports map[string]*report, dirsToRewrite map[string]bool) error {
	for dir := range reports {
		_, isPublished := e.published[dir]
		if byteCount := e.publishedBytes + len(e.getPath(dir)); !isPublished && byteCount <= maxPublishedPathBytes {
			e.published[dir] = nil
			e.publishedBytes = byteCount
		}
	}
	var dirs []string
	var checks []stream.Request
	for dir := range e.published {
		dirs = append(dirs, dir)
		checks = append(checks, &stream.Exists{Path: e.getPath(dir)})
	}
	stats, err := e.sendRequests(ctx, checks)
	if err != nil {
		return err
	}

	var writtenDirs []string
	var writes []stream.Request
	for i, dir := range dirs {
		// With a version, a write that is retried after a disconnect is applied once.
		op := stream.Op{Kind: stream.OpDelete, Path: e.getPath(dir), Version: stats[i].Stat.Version}
		if r := reports[dir]; r != nil {
			op.Data = r.encode()
			op.Kind = stream.OpSetData
			if stats[i].Err != nil {
				op.Kind = stream.OpCreateEphemeral
			}
		}
		if op.Kind != stream.OpSetData || dirsToRewrite[dir] || !bytes.Equal(op.Data, e.published[dir]) {
			e.published[dir] = nil
			writtenDirs = append(writtenDirs, dir)
			writes = append(writes, &stream.Multi{Ops: []stream.Op{op}})
		}
	}
	results, err := e.sendRequests(ctx, writes)
	for i, result := range results {
		err = cmp.Or(err, e.onWriteResult(writtenDirs[i], writes[i].(*stream.Multi).Ops[0], result.Err))
	}
	return err
}

func (e *exchange) onWriteResult(dir string, op stream.Op, err error) error {
	isDelete := op.Kind == stream.OpDelete
	// If the client may not delete the znode, only the end of the session does.
	isFinal := err == nil || errors.Is(err, stream.ErrNoNode) || errors.Is(err, stream.ErrPermission)
	switch {
	case isDelete && isFinal:
		delete(e.published, dir)
		e.publishedBytes -= len(op.Path)
	case err == nil:
		e.published[dir] = op.Data
	default:
		return fmt.Errorf("cannot write %q: %w", op.Path, err)
	}
	return nil
}

// A view is the reports and queues that a client's waits depend on.
type view struct {
	reports  map[reportKey]*report
	stats    map[reportKey]stream.Stat // of the reports of other clients
	listings map[string]listing        // by the path of the queue
}

func newView() *view {
	return &view{reports: map[reportKey]*report{}, stats: map[reportKey]stream.Stat{}, listings: map[string]listing{}}
}

// setReports replaces the reports of one client, which are by the path of their lock.
func (v *view) setReports(clientID string, reports map[string]*report) {
	maps.DeleteFunc(v.reports, func(key reportKey, _ *report) bool { return key.clientID == clientID })
	for dir, r := range reports {
		v.reports[reportKey{clientID, dir}] = r
	}
}

// extendView follows each wait in v to its queue, and from there to the reports of the holders,
// until it finds no new wait. What it cannot read is omitted, which can only hide a deadlock.
func (e *exchange) extendView(ctx context.Context, v *view) error {
	newReports := slices.Collect(maps.Values(v.reports))
	for len(newReports) > 0 {
		keys, err := e.listQueues(ctx, v, newReports)
		if err != nil {
			return err
		}
		newReports, err = e.readReports(ctx, v, keys)
		if err != nil {
			return err
		}
	}
	return nil
}

// listQueues adds the queues in which reports wait to v, and returns the reports that the other
// clients among their holders may have.
func (e *exchange) listQueues(ctx context.Context, v *view, reports []*report) (keys []reportKey, _ error) {
	var waits []waitRecord
	var requests []stream.Request
	for _, r := range reports {
		for _, c := range r.Calls {
			for _, w := range c.Waits {
				if _, isListed := v.listings[w.QueuePath]; !isListed {
					v.listings[w.QueuePath] = listing{}
					waits = append(waits, w)
					requests = append(requests, &stream.GetChildren{Dir: w.QueuePath})
				}
			}
		}
	}
	results, err := e.sendRequests(ctx, requests)
	for i, result := range results {
		e.cost += len(result.Children)
		l := newListing(result.Children)
		v.listings[waits[i].QueuePath] = l
		for _, clientID := range l.holderClientIDs {
			if clientID != e.clientID {
				keys = append(keys, reportKey{clientID, waits[i].Dir})
			}
		}
	}
	return keys, err
}

// readReports adds those of keys that exist to v, and returns them.
func (e *exchange) readReports(ctx context.Context, v *view, keys []reportKey) (reports []*report, _ error) {
	requests := make([]stream.Request, len(keys))
	for i, key := range keys {
		requests[i] = &stream.GetData{Path: key.getPath()}
	}
	results, err := e.sendRequests(ctx, requests)
	for i, result := range results {
		if result.Err == nil {
			r := decodeReport([]byte(result.Data))
			e.cost += len(r.Calls)
			v.reports[keys[i]] = r
			v.stats[keys[i]] = result.Stat
			reports = append(reports, r)
		}
	}
	return reports, err
}
