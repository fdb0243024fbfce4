//go:build unix

package main

import (
	"fmt"
	"slices"
)

// A handover is a grant that had to wait for the hold that ended last, between rxlock and a peer.
type handover struct {
	peer       library
	peerMode   lockMode
	isFromPeer bool
}

func (h handover) String() string {
	if h.isFromPeer {
		return fmt.Sprintf("from a %s of %s to rxlock", h.peerMode, h.peer)
	}
	return fmt.Sprintf("from rxlock to a %s of %s", h.peerMode, h.peer)
}

// A handoverCounter counts the handovers of one path. The zero value is ready to use.
type handoverCounter struct {
	lastEnd holdBoundary
	counts  map[handover]int
}

// recordBoundary counts e, which state precedes. Calls must be in the order of the history.
func (c *handoverCounter) recordBoundary(e holdBoundary, state lockState) {
	if e.isEnd {
		c.lastEnd = e
		return
	}
	previous := c.lastEnd
	state.holders = append(slices.Clip(state.holders), previous.hold)
	if e.requestTime >= previous.time || !state.excludes(e.hold) {
		return
	}
	if c.counts == nil {
		c.counts = make(map[handover]int)
	}
	switch {
	case previous.library == libraryRxlock && e.library != libraryRxlock:
		c.counts[handover{peer: e.library, peerMode: e.mode}]++
	case previous.library != libraryRxlock && e.library == libraryRxlock:
		c.counts[handover{peer: previous.library, peerMode: previous.mode, isFromPeer: true}]++
	}
}

// listRequiredHandovers returns both directions for each library and mode of the peers that share
// paths with rxlock.
func (w workload) listRequiredHandovers() (required []handover) {
	if w.isComparison {
		return nil
	}
	for _, s := range w.specs {
		toPeer := handover{peer: s.library, peerMode: s.mode}
		if s.library != libraryRxlock && !slices.Contains(required, toPeer) {
			required = append(required, toPeer, handover{peer: s.library, peerMode: s.mode, isFromPeer: true})
		}
	}
	return required
}

// checkHandoverCoverage returns an error unless counts has each handover that w requires.
func checkHandoverCoverage(counts map[handover]int, w workload) error {
	for _, h := range w.listRequiredHandovers() {
		if counts[h] == 0 {
			return fmt.Errorf("no lock was handed over %v", h)
		}
	}
	return nil
}
