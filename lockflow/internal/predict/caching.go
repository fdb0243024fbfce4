package predict

// A cachePenalty rises with each cached znode that is recalled after few grants. Such a znode
// costs the contender a round trip and both clients some requests, so caching stops where
// that keeps happening.
type cachePenalty int

const (
	recallPenalty  cachePenalty = 32
	penaltyLimit                = 3 * recallPenalty
	maxPenalty                  = 2 * penaltyLimit
	breakEvenGrant              = 4 // the grant from which a cached znode has saved more than it can cost
)

func (p *cachePenalty) add(delta cachePenalty) { *p = min(max(*p+delta, 0), maxPenalty) }

// ShouldCache reports whether caching is likely to save requests on the path.
func (p *Path) ShouldCache() bool { return p.cachePenalty < penaltyLimit }

// RecordTokenUse records whether a cached znode has used up its tokens quickly.
func (p *Path) RecordTokenUse(isExhausted bool) { p.exhaustsTokens = isExhausted }

// ExpectsTokenExhaustion reports whether the current cached znode is likely to do so.
func (p *Path) ExpectsTokenExhaustion() bool { return p.exhaustsTokens }

// RecordDelete records whether caching has paid off for a znode, or would have. The first
// znodes of a path also count for the client's later paths.
func (p *Path) RecordDelete(isCached, isContended bool, grantCount int64) {
	var delta cachePenalty
	switch {
	case isCached && grantCount >= breakEvenGrant:
		delta = -maxPenalty
	case isContended:
		delta = recallPenalty
	case isCached || p.createCount > 1:
		delta = -recallPenalty
	default: // nothing is known, so caching is retried occasionally
		delta = -1
	}
	p.cachePenalty.add(delta)
	if p.createCount <= 2 {
		p.client.cachePenalty.add(delta)
	}
}
