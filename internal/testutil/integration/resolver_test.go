package integration

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
)

// ensembleName is the only host name that stubResolver resolves.
const ensembleName = "ensemble.test"

var ensembleIPs = []net.IP{{127, 0, 0, 2}, {127, 0, 0, 3}, {127, 0, 0, 4}}

// stubResolver queries an in-memory DNS server. TestMain makes it the default resolver.
var stubResolver = &net.Resolver{
	PreferGo: true,
	Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serveDNS(server)
		return client, nil
	},
}

// serveDNS responds to one query. As over TCP, each message has a length prefix.
func serveDNS(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	reply := buildDNSResponse(query)
	// The resolver may have timed out, so the error is ignored.
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

// buildDNSResponse follows RFC 1035, section 4.1.
func buildDNSResponse(query []byte) []byte {
	const headerSize, typeA, classIN, noSuchName = 12, 1, 1, 3
	var labels [][]byte
	end := headerSize
	for ; query[end] > 0; end += 1 + int(query[end]) {
		labels = append(labels, query[end+1:][:query[end]])
	}
	question := query[headerSize : end+5]
	kind := binary.BigEndian.Uint16(query[end+1:])

	flags := uint16(0x8580) // an authoritative response, with recursion available
	var ips []net.IP
	if string(bytes.Join(labels, []byte("."))) != ensembleName {
		flags |= noSuchName
	} else if kind == typeA {
		ips = ensembleIPs
	}
	appendUint16s := func(message []byte, values ...uint16) []byte {
		for _, v := range values {
			message = binary.BigEndian.AppendUint16(message, v)
		}
		return message
	}
	reply := append(appendUint16s(bytes.Clone(query[:2]), flags, 1, uint16(len(ips)), 0, 0), question...)
	for _, ip := range ips {
		// The name is a pointer to the question, and the TTL is zero.
		reply = append(appendUint16s(reply, 0xc000|headerSize, typeA, classIN, 0, 0, net.IPv4len), ip...)
	}
	return reply
}
