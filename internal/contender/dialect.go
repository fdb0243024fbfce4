package contender

import (
	"strconv"
	"strings"
)

// A Dialect is the way in which another library's recipe names and reads its znodes.
type Dialect uint8

// The dialects. Curator's mutex and zk.Lock need none.
const (
	NoDialect Dialect = iota
	CuratorReadWrite
	CuratorLatch
	CuratorSemaphore
	Kazoo
)

var dialects = [...]struct{ name, recipe string }{
	NoDialect:        {"NoDialect", "a plain mutex"},
	CuratorReadWrite: {"CuratorReadWrite", "Curator's read-write lock"},
	CuratorLatch:     {"CuratorLatch", "Curator's LeaderLatch"},
	CuratorSemaphore: {"CuratorSemaphore", "Curator's semaphore"},
	Kazoo:            {"Kazoo", "kazoo's locks"},
}

// A namePattern identifies one kind of znode by the text before its sequence number.
type namePattern struct {
	suffix      string
	hasNoPrefix bool // suffix is all of that text
	mode        Mode
	dialect     Dialect
}

var namePatterns = [...]namePattern{
	{suffix: lockSuffix},                 // rxlock, Curator's mutex and zk.Lock
	{suffix: "lock-", hasNoPrefix: true}, // ZooKeeper's own recipe
	{suffix: "__lock__", dialect: Kazoo},
	{suffix: "__rlock__", dialect: Kazoo, mode: Shared},
	{suffix: "__WRIT__", dialect: CuratorReadWrite},
	{suffix: "__READ__", dialect: CuratorReadWrite, mode: Shared},
	{suffix: "-latch-", dialect: CuratorLatch},
	{suffix: "latch-", dialect: CuratorLatch, hasNoPrefix: true},
	{suffix: leaseSuffix, dialect: CuratorSemaphore}, // only rxlock's names have the permit count
}

func (d Dialect) String() string {
	if int(d) >= len(dialects) {
		return "Dialect(" + strconv.Itoa(int(d)) + ")"
	}
	return dialects[d].name
}

// DescribeRecipe names the recipe of d, for an error message.
func (d Dialect) DescribeRecipe() string { return dialects[d].recipe }

// Supports reports whether d has a name for a znode of that mode.
func (d Dialect) Supports(mode Mode) bool { return formatSuffix(mode, d) != "" }

// ElectsByNode reports whether the recipe takes the first znode for the leader. Each
// candidate then needs a znode of its own, and no write may change its data: the
// LeaderLatch behind it would use up its one watch, and wait for ever.
func (d Dialect) ElectsByNode() bool { return d == CuratorLatch }

// NeedsPersistentParents reports whether the recipe creates its path only once, and fails
// from then on if the path is deleted.
func (d Dialect) NeedsPersistentParents() bool { return d == Kazoo }

// ConflictsWith reports whether n shows that a recipe which cannot see the znodes of
// dialect uses the path. An rxlock client with no dialect sees every name.
func (n Node) ConflictsWith(dialect Dialect) bool {
	return n.Dialect != dialect && (n.Dialect != NoDialect || n.IsForeign())
}

// MayDowngrade reports whether n can be replaced by a reader. When a writer of Curator's
// downgrades, the new znode has the writer's sequence number.
func (n Node) MayDowngrade() bool {
	return n.Dialect == CuratorReadWrite && n.Mode == Exclusive && n.IsForeign()
}

// MayBeKazooLease reports whether kazoo's Semaphore might have given a child that name.
// A nested lock can have such a name too, but is not ephemeral.
func MayBeKazooLease(name string) bool {
	return len(name) == 32 && strings.Trim(name, "0123456789abcdef") == ""
}
