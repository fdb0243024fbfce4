package kerberos

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/messages"
)

// A kdcClient sends requests to the KDCs. gokrb5's own client cannot be cancelled, and renews
// tickets in goroutines that cannot be awaited.
type kdcClient struct {
	profile         profile
	resolver        *net.Resolver
	lastAddresses   sync.Map // the address of the last KDC that replied, by realm
	lastRejectedKey atomic.Pointer[rejectedKey]
}

// A kdcError is a KRB-ERROR with which a KDC rejects a request. It matches
// rxlock.ErrPermission.
type kdcError struct{ messages.KRBError }

func (e kdcError) Error() string { return e.Unwrap().Error() }
func (e kdcError) Unwrap() error {
	return newPermissionError("the KDC returned %s", errorcode.Lookup(e.ErrorCode))
}

// sendRequest tries the KDCs of realm in turn, each for an equal share of the time until the
// deadline of ctx.
func (k *kdcClient) sendRequest(ctx context.Context, realm string, request interface{ Marshal() ([]byte, error) }) ([]byte, error) {
	message, err := request.Marshal()
	if err != nil {
		return nil, err
	}
	addresses, err := k.findAddresses(ctx, realm)
	if err != nil {
		return nil, err
	}
	last, _ := k.lastAddresses.Load(realm)
	if i := slices.IndexFunc(addresses, func(a string) bool { return a == last }); i > 0 {
		addresses = slices.Concat(addresses[i:], addresses[:i])
	}
	var failures []string
	for i, address := range addresses {
		timeout := time.Minute
		if deadline, ok := ctx.Deadline(); ok && i < len(addresses)-1 {
			timeout = time.Until(deadline) / time.Duration(len(addresses)-i)
		}
		reply, err := roundTrip(ctx, timeout, address, message)
		if err == nil {
			err = parseKRBError(reply)
		}
		if _, isRejected := errors.AsType[kdcError](err); err == nil || isRejected {
			k.lastAddresses.Store(realm, address)
			return reply, err
		}
		failures = append(failures, fmt.Sprintf("%s: %v", address, err))
	}
	return nil, fmt.Errorf("no KDC of %s is reachable (%s)", realm, strings.Join(failures, "; "))
}

// parseKRBError returns the error in reply, or nil if reply is not a KRB-ERROR. A failure of
// the KDC itself is not a kdcError, so that the next KDC is tried.
func parseKRBError(reply []byte) error {
	var kdcErr kdcError
	if err := kdcErr.Unmarshal(reply); err != nil {
		return nil
	}
	if kdcErr.ErrorCode == errorcode.KDC_ERR_SVC_UNAVAILABLE || kdcErr.ErrorCode == errorcode.KRB_ERR_GENERIC {
		return errors.New(errorcode.Lookup(kdcErr.ErrorCode))
	}
	return kdcErr
}

// findAddresses returns the KDCs that krb5.conf lists for realm, or else those in DNS.
func (k *kdcClient) findAddresses(ctx context.Context, realm string) (addresses []string, err error) {
	listed := k.profile.getValues("realms", realm, "kdc")
	for _, address := range listed {
		address = strings.TrimPrefix(address, "tcp/")
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), "88")
		}
		if !strings.Contains(address, "/") { // skips the URL of a KDC proxy
			addresses = append(addresses, address)
		}
	}
	switch {
	case len(addresses) > 0:
		return addresses, nil
	case len(listed) > 0 || k.profile.isDisabled("dns_lookup_kdc"):
		return nil, newPermissionError("krb5.conf has no kdc of %s that is a host with an optional TCP port", realm)
	}
	_, records, err := k.resolver.LookupSRV(ctx, "kerberos", "tcp", realm+".")
	if err != nil {
		return nil, fmt.Errorf("krb5.conf has no kdc of %s, and the DNS SRV lookup failed: %w", realm, err)
	}
	for _, record := range records {
		addresses = append(addresses, net.JoinHostPort(record.Target, strconv.Itoa(int(record.Port))))
	}
	return addresses, nil
}

// dial returns a connection whose reads and writes fail once ctx has ended.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	}
	return conn, err
}

func roundTrip(ctx context.Context, timeout time.Duration, address string, message []byte) ([]byte, error) {
	const maxReplyBytes = 1 << 20
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxReplyBytes {
		return nil, fmt.Errorf("not a KDC reply: length %d exceeds the limit of %d bytes", size, maxReplyBytes)
	}
	reply := make([]byte, size)
	_, err = io.ReadFull(conn, reply)
	return reply, err
}
