// Package wire implements ZooKeeper's client protocol on one connection. It is the only
// product code that imports go-zookeeper/zk, which this package calls the library.
//
// The library encodes most requests, decodes the replies to reads and sends pings. It is
// connected to a virtualConn instead of the socket, so it never performs a real handshake,
// reconnects or tracks a watch. This package does the rest: the handshake, SASL, xids, watch
// flags and events, error codes, the replies to multi, and the requests addWatch, setWatches,
// removeWatches and closeSession. It does not use RxGo: it delivers replies and watch events
// through callbacks, which package stream converts into observables.
//
// A user's build may select any version of the library, so this package assumes only the
// following, and its tests check each point:
//
//  1. It dials once, writes a ConnectRequest, and accepts the ConnectResponse that it reads.
//  2. Each call writes one frame, with the opcode of that call. The only other frames
//     are pings, and a closeSession from Close.
//  3. A call returns once its reply has been read, or the library is closed.
//  4. The last byte of a read is its watch flag, and the body of a sync is only a path.
//  5. It encodes the container flag of a create inside a multi.
//  6. After Close it closes its event channel, and leaves no goroutine.
//
// A frame may be split over any number of writes, and errors may be wrapped. A frame that
// violates the second point aborts the connection.
package wire
