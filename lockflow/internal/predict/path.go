package predict

import "github.com/rxlock/rxlock/stream"

// A Path has the predictions for one path.
type Path struct {
	client *Client

	createCount      int
	nextSequence     uint32 // the number that follows the last znode's
	consecutiveCount int    // how many znodes in a row have had nextSequence

	lastZxid         int64 // of the last znode
	undisturbedCount int   // how many znodes in a row followed the one before with no foreign transaction

	cachePenalty   cachePenalty
	exhaustsTokens bool // the last cached znode did so quickly
}

// RecordCreate records a new znode, with its zxid or 0, and the number of parents that were
// created for it. It reports whether another client has created one since the last.
func (p *Path) RecordCreate(sequence uint32, zxid int64, parentCount int) (followsGap bool) {
	if zxid != 0 && zxid == p.lastZxid { // the znodes of one transaction are always consecutive
		p.nextSequence = sequence + 1
		return false
	}
	p.createCount++
	isFirst := p.createCount == 1
	if isFirst {
		p.client.recordMissingLevels(parentCount)
	}
	followsGap = !isFirst && sequence != p.nextSequence
	if isFirst || followsGap {
		p.consecutiveCount = 0
	} else {
		p.consecutiveCount++
	}
	p.nextSequence = sequence + 1
	if parentCount > 0 {
		p.nextSequence = stream.SecondSequence
	}
	return followsGap
}

// RecordZxid records the Zxid and the ForeignZxid of a create's result.
func (p *Path) RecordZxid(zxid, foreignZxid int64) {
	switch {
	case zxid == p.lastZxid:
	case foreignZxid < p.lastZxid:
		p.undisturbedCount++
	default:
		p.undisturbedCount = 0
	}
	p.lastZxid = zxid
}

// RecordContention records that another client is ahead.
func (p *Path) RecordContention() { p.consecutiveCount = 0 }

// RecordTryBusy records a try that has failed because another client is ahead.
func (p *Path) RecordTryBusy() {
	p.RecordContention()
	p.client.precheckCount = precheckCountAfterBusy
}

// ExpectsBusy reports whether a try is likely enough to fail for a precheck to be worthwhile.
func (p *Path) ExpectsBusy() bool { return p.client.precheckCount > 0 && p.consecutiveCount == 0 }

// NextSequence returns the number of the next znode, if no other client creates one first.
func (p *Path) NextSequence() uint32 { return p.nextSequence }

// ExpectsNextSequence reports whether the next znode is likely to have NextSequence.
func (p *Path) ExpectsNextSequence() bool { return p.consecutiveCount >= 2 }

// ExpectsNoForeignWrite reports whether the next znode is likely to follow the last with no
// transaction of another client in between, on any path.
func (p *Path) ExpectsNoForeignWrite() bool { return p.undisturbedCount >= 3 }
