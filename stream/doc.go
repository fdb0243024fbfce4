// Package stream presents ZooKeeper as observables of session events, watch events and
// the results of asynchronous requests. It implements reconnection, the lease, shared
// transactions, scheduling and flow control.
//
// [Client.Ordered] has one observer, which receives every event in the order in which the
// server sent it. A request belongs to one [Connection]: its [Result] precedes that
// connection's [Disconnected] or never arrives, and no watch outlives its connection. All
// other observers use [Client.Sessions], [Client.WatchEvents] and [Client.Results]. The
// events of a recursive watch can be too many to queue, so a [TreeWatch] collects their paths.
//
// # Dependencies
//
// RxGo provides the type of those four streams, [rxgo.Observable]. Ordered is
// [rxgo.FromChannel] over a channel that the Client writes to. The others are [rxgo.Defer],
// which runs one producer goroutine for each observer. This package uses no RxGo operator:
// ordering, fan-out and backpressure come from channels and from package pubsub.
//
// go-zookeeper/zk is used only through package wire, where it encodes most requests,
// decodes the replies to reads and sends pings. Its handshake, reconnection and watch
// handling are not used.
//
// This package serves package rxlock, and its API may change with any release.
package stream
