package watcher

import (
	"context"
	"errors"

	"github.com/rxlock/rxlock/stream"
)

// A Znode is the state of a znode that is watched for its data.
type Znode struct {
	Exists bool
	Data   string
}

// WatchData gives observer the znode at serverPath, as [Client.Watch] does a lock's contenders.
func (c *Client) WatchData(ctx context.Context, serverPath string, observer Observer[Znode]) {
	c.dataTopics.subscribe(ctx, serverPath, struct{}{}, observer)
}

// A dataCache is the [cache] of one znode. It reads the data only if the Stat has changed, so the
// periodic check of a large znode is cheap.
type dataCache struct {
	client    *Client
	path      string
	needsSync bool

	znode Znode
	stat  stream.Stat // of znode
}

func (c *dataCache) readViews(ctx context.Context, _, newKeys []struct{}, publish func(struct{}, Znode)) error {
	requests := []stream.Request{&stream.Exists{Path: c.path, Watch: true}}
	if len(newKeys) > 0 || c.needsSync {
		requests = []stream.Request{&stream.Sync{Path: c.path}, requests[0]}
	}
	results, err := c.client.sendRequests(ctx, requests...)
	if err != nil {
		return err
	}
	c.needsSync = false
	result := results[len(results)-1]
	isUnchanged := result.Stat.Czxid == c.stat.Czxid && result.Stat.Version == c.stat.Version
	if result.Err == nil && isUnchanged && c.znode.Exists {
		publish(struct{}{}, c.znode)
		return nil
	}
	if result.Err == nil {
		results, err = c.client.sendRequests(ctx, &stream.GetData{Path: c.path})
		if err != nil {
			return err
		}
		result = results[0]
	}
	if result.Err != nil && !errors.Is(result.Err, stream.ErrNoNode) {
		return result.Err
	}
	c.znode = Znode{Exists: result.Err == nil, Data: result.Data}
	c.stat = result.Stat
	publish(struct{}{}, c.znode)
	return nil
}

func (c *dataCache) invalidatePath(serverPath string) bool { return serverPath == c.path }
func (*dataCache) invalidateWatched()                      {} // each read sets the watch
func (c *dataCache) invalidateAll()                        { c.needsSync = true }
func (c *dataCache) removeWatches()                        { c.client.cfg.Stream.RemoveWatch(c.path) }
