package zkserver

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// Ports are chosen below the operating system's ephemeral port range.
const firstPort, portCount = 20000, 12000

// A Port is a TCP port on loopback, reserved for a child process to listen on. It stays reserved
// while that process restarts: the UDP port with the same number is a lock among all processes that
// call ReservePort.
type Port struct {
	Number int
	lock   net.PacketConn
}

// ReservePort finds a free port and reserves it until Release.
func ReservePort() (*Port, error) {
	for range 1000 {
		p := &Port{Number: firstPort + rand.IntN(portCount)}
		var err error
		p.lock, err = net.ListenPacket("udp", p.Addr())
		if err != nil {
			continue
		}
		if probe, err := net.Listen("tcp", p.Addr()); err == nil {
			probe.Close()
			return p, nil
		}
		p.Release()
	}
	return nil, errors.New("no free port on loopback")
}

// Addr returns the host and port.
func (p *Port) Addr() string { return net.JoinHostPort(loopback, strconv.Itoa(p.Number)) }

// Release ends the reservation.
func (p *Port) Release() { p.lock.Close() }
