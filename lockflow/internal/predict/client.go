// Package predict guesses, from a client's recent znodes, which requests its next
// acquisition can do without. A wrong prediction costs latency, and never safety.
package predict

// precheckCountAfterBusy is how many tries a client must win, after it has lost one,
// before a try may queue without a precheck.
const precheckCountAfterBusy = 64

// The variability of a client's new paths rises by changeScore when one differs from the last in
// whether it exists, and otherwise falls by 1. It takes two changes to exceed changeScore.
const (
	changeScore    = 4
	maxVariability = 4 * changeScore
)

// A Client has the predictions that apply to all of a client's paths.
type Client struct {
	missingLevels    int  // that the last missing path lacked
	isLastMissing    bool // the last new path was missing
	variability      int
	cachePenalty     cachePenalty
	hasMetUnreadable bool
	precheckCount    int // the tries that are yet to be won
}

// NewClient returns the predictions for a client with no history.
func NewClient() Client { return Client{precheckCount: 1} }

// NewPath returns the predictions for a path with no history. They update c.
func (c *Client) NewPath() Path { return Path{client: c, cachePenalty: c.cachePenalty} }

// MissingLevels returns how many levels a new path is likely to lack. Programs tend to lock
// either new paths or existing ones. Where they mix both, it may also lack none.
func (c *Client) MissingLevels() (levelCount int, mayExist bool) {
	mayExist = c.variability > changeScore
	if c.isLastMissing || mayExist {
		return c.missingLevels, mayExist
	}
	return 0, false
}

func (c *Client) recordMissingLevels(levelCount int) {
	isMissing := levelCount > 0
	if isMissing == c.isLastMissing {
		c.variability = max(c.variability-1, 0)
	} else {
		c.variability = min(c.variability+changeScore, maxVariability)
	}
	c.isLastMissing = isMissing
	if isMissing {
		c.missingLevels = levelCount
	}
}

// RecordUnreadable records a znode that the client may not read.
func (c *Client) RecordUnreadable() { c.hasMetUnreadable = true }

// ExpectsUnreadable reports whether a predecessor is likely to be unreadable.
func (c *Client) ExpectsUnreadable() bool { return c.hasMetUnreadable }

// RecordTryGranted records a try that has acquired its lock.
func (c *Client) RecordTryGranted() { c.precheckCount = max(c.precheckCount-1, 0) }
