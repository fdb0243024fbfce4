package contender

import (
	"math"
	"strconv"
)

const (
	// TokenIndexBits is how many of a token's low bits order the requests whose znodes may be
	// created in one transaction. The rest is the znode's Czxid, which rises in queue order.
	TokenIndexBits = 10

	// MaxZxid keeps a token positive.
	MaxZxid = math.MaxInt64 >> TokenIndexBits

	// UnknownTokenIndex is the TokenIndex of a znode whose holds may use the Czxid of another.
	UnknownTokenIndex = 0xfff
)

// ComposeToken returns the token with that zxid and index.
func ComposeToken(zxid int64, index int16) int64 { return zxid<<TokenIndexBits | int64(index) }

// GetMinToken returns the lowest token that a hold on n can have, given its Czxid, or 0 if that
// is unknown.
func (n Node) GetMinToken(czxid int64) int64 {
	if n.TokenIndex == UnknownTokenIndex || czxid <= 0 || czxid > MaxZxid {
		return 0
	}
	return ComposeToken(czxid, n.TokenIndex)
}

func parseTokenIndex(digits string) int16 {
	index, err := strconv.ParseUint(digits, 16, TokenIndexBits)
	if err != nil {
		return UnknownTokenIndex
	}
	return int16(index)
}
