package lockflow

import (
	"slices"
	"strings"

	"github.com/rxlock/rxlock/internal/contender"
)

// This file finds a znode whose create went unanswered, by the UUID in its name, as
// Curator's protected mode does.

// abandonedCreateTimeouts is for how many session timeouts the client searches for an
// abandoned create. Servers close a connection between themselves long before it has delayed
// a request for that long.
const abandonedCreateTimeouts = 8

// hasCreateInDoubt reports whether the nodes of p.creating are in nodeCreateInDoubt.
func (p *pathState) hasCreateInDoubt() bool {
	return p.creating.Len() > 0 && p.creating.First().state == nodeCreateInDoubt
}

// findProtectedNodes looks among children for the nodes in nodeCreateInDoubt. If one is not
// there, its waiters get another node, and the client searches again later.
func (p *pathState) findProtectedNodes(children []string) {
	found := contender.ParseChildren(slices.DeleteFunc(slices.Clone(children), func(name string) bool {
		return !p.machine.names.Owns(name) || p.nodesByName[name] != nil
	}))
	for n := range p.creating.All() {
		if slices.ContainsFunc(found, n.isNamedAs) {
			continue
		}
		if !n.hasAlternative() {
			p.requeueFrom(n)
		}
		n.setState(nodeCreateAbandoned)
		p.nextSearchTime = p.machine.now.Add(minRetryDelay)
	}
	for _, listed := range found {
		for n := range p.creating.All() {
			if n.isNamedAs(listed) {
				n.onCreated(listed.Name)
			}
		}
	}
}

// isNamedAs reports whether listed is the znode of n, whose name lacks the sequence number.
func (n *node) isNamedAs(listed contender.Node) bool { return strings.HasPrefix(listed.Name, n.Name) }

// searchForProtectedNodes lists the queue while an unanswered create may have been applied.
func (p *pathState) searchForProtectedNodes() {
	m := p.machine
	switch {
	case p.hasCreateInDoubt():
		p.ensureListing(withoutWatch)
	case len(p.abandoned) == 0:
	case m.now.Before(p.nextSearchTime):
		p.wakeAt(p.nextSearchTime)
	default:
		p.nextSearchTime = m.getRetryTime(p.abandoned[len(p.abandoned)-1].since)
		p.wakeAt(p.nextSearchTime)
		p.sendListing(withoutWatch)
	}
}

// deleteLateNode deletes a listed znode of this client that is not in nodesByName: its create
// was applied after it had been abandoned.
func (p *pathState) deleteLateNode(listed contender.Node) *node {
	var n *node
	if index := slices.IndexFunc(p.abandoned, func(n *node) bool { return n.isNamedAs(listed) }); index >= 0 {
		n = p.abandoned[index]
	} else {
		n = p.newNode(listed, nodeDeleting)
	}
	n.setName(listed)
	n.delete(parentDeletion{})
	return n
}

// expireAbandonedNodes follows a successful listing, which has not shown them. None is
// unlistable any more, and one that is old enough will never be created.
func (p *pathState) expireAbandonedNodes() {
	m := p.machine
	for _, n := range slices.Clone(p.abandoned) {
		n.setState(nodeCreateAbandoned)
		if m.now.Sub(n.since) >= abandonedCreateTimeouts*m.sessionTimeout {
			n.setState(nodeGone)
		}
	}
}

// markUnlistable follows a denied listing, which leaves each unanswered create undecided.
func (p *pathState) markUnlistable() {
	for p.hasCreateInDoubt() {
		p.creating.First().setState(nodeUnlistable)
	}
	for _, n := range slices.Clone(p.abandoned) {
		n.setState(nodeUnlistable)
	}
}
