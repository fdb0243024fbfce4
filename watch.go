package rxlock

import (
	"context"
	"errors"
	"log/slog"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/watcher"
)

// WatchContenders yields [Lock.Contenders] now and after each change, and survives
// disconnects. It yields nothing while the client is disconnected, so its last value
// can be out of date; [Lock.ContendersObservable] reports that. A slow reader gets the
// latest queue, not every one. The channel is closed when ctx ends, the client is
// closed, or on an error that Contenders would return. That error is logged, and
// ContendersObservable has it as a value.
//
// All watchers of a path on one client share their requests, so a change costs the same
// for any number of them. The first value of each is read from the server after the
// call. The caller may modify the slices that it receives.
func (l *Lock) WatchContenders(ctx context.Context) <-chan []Contender {
	return l.startWatch(ctx, watchOptions{scope: watcher.ScopeQueue}, func(update queueUpdate) ([]Contender, bool) {
		q := l.convertQueue(update)
		if q.Err != nil && l != nil && l.client != nil && !errors.Is(q.Err, ErrClosed) {
			l.client.engine.Log(slog.LevelWarn, "rxlock: cannot watch contenders", slog.String("path", l.cfg.Path), slog.Any("error", q.Err))
		}
		return q.Contenders, q.Err == nil
	})
}

// A Queue is a lock's contenders at one instant.
type Queue struct {
	Contenders []Contender
	Err        error // set on the last value, if the watch cannot continue
	Stale      bool  // the client is disconnected, and this is the last queue that it saw
}

// ContendersObservable is [Lock.WatchContenders] as an RxGo source of [Queue] values,
// like [Lock.Observable]. It reports a disconnect as [Lock.WatchLeader] does.
func (l *Lock) ContendersObservable() rxgo.Observable {
	return newObservable(l.getStoppedChannel(), func(ctx context.Context) <-chan Queue {
		options := watchOptions{scope: watcher.ScopeQueue, reportsStale: true}
		return l.startWatch(ctx, options, func(update queueUpdate) (Queue, bool) { return l.convertQueue(update), true })
	})
}

func (l *Lock) convertQueue(update queueUpdate) Queue {
	return Queue{Contenders: l.convertContenders(update.Value), Err: update.Err, Stale: update.IsStale}
}

// A Leader is the holder of a lock at one instant.
type Leader struct {
	Contender       // the first holder, of any process or library
	Found     bool  // false while the lock is free, unless it has an idle Cached znode
	Err       error // set on the last value, if the watch cannot continue
	Stale     bool  // the client is disconnected, and this is the last leader that it saw

	// Token is the holder's [Hold.Token], so a follower can reject the lower ones of deposed
	// leaders. It is a lower bound if the znode serves several holds, as a cached one does. A
	// holder of another library gets a value in the same sequence. Token is 0 if the client may
	// not read the znode, or if that serves readers that queued together with a writer ahead of them.
	Token int64
}

// WatchLeader yields the lock's first holder now and after each change. Within a
// session timeout of losing contact with the ensemble's quorum, it yields its last value
// again with Stale set, and after it reconnects it yields the current one. It yields
// nothing before its first successful read.
//
// It makes no request while only the queue behind the leader changes, apart from a check
// once per session timeout; a client with any watchers also sends two empty writes in
// that time. A slow reader gets the latest leader, not every one. The channel is closed
// when ctx ends, or after a value with an error, such as [ErrClosed], or [ErrPermission]
// if the client may not read the lock's path. Watchers share their requests, as
// [Lock.WatchContenders] describes.
func (l *Lock) WatchLeader(ctx context.Context) <-chan Leader {
	return l.startWatch(ctx, watchOptions{scope: watcher.ScopeLeader, reportsStale: true}, func(update queueUpdate) (Leader, bool) {
		var leader Leader
		if len(update.Value) > 0 {
			leader = convertLeader(l.cfg.Dir, update.Value[0])
		}
		leader.Err = update.Err
		leader.Stale = update.IsStale
		return leader, true
	})
}

// convertLeader converts the first holder of the lock whose path on the server is dir.
func convertLeader(dir string, holder watcher.Contender) Leader {
	return Leader{Contender: convertContender(dir, holder), Found: true, Token: holder.MinToken}
}

// A queueUpdate is one value of the watch of a lock.
type queueUpdate = watcher.Update[[]watcher.Contender]

// watchOptions say what a watch reports.
type watchOptions struct {
	scope        watcher.Scope
	reportsStale bool // after a disconnect, the last value again, with Stale set
}

// startWatch returns a channel with each value of the watch, and then the error that ends it.
// It passes each through convert, and omits those for which that returns false.
func (l *Lock) startWatch[T any](ctx context.Context, options watchOptions, convert func(queueUpdate) (T, bool)) <-chan T {
	output := make(chan T, 1) // the buffer has the latest value, so a send never blocks
	publishUpdate := func(update queueUpdate) {
		if ctx != nil && ctx.Err() != nil {
			return
		}
		if value, ok := convert(update); ok {
			watcher.ReplaceBuffered(output, value)
		}
	}
	if err := l.checkUsable(ctx); err != nil {
		publishUpdate(queueUpdate{Err: err})
		close(output)
		return output
	}
	l.client.watcher.Watch(ctx, l.getWatcherLock(), options.scope, watcher.Observer[[]watcher.Contender]{
		ReportsStale: options.reportsStale,
		OnUpdate: func(update queueUpdate) {
			update.Err = l.wrapError(update.Err)
			publishUpdate(update)
		},
		OnClose: func() { close(output) },
	})
	return output
}
