package kerberos

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A fakeDNS is an in-memory DNS server. The resolver reads /etc/hosts before it.
type fakeDNS struct {
	// records has the addresses of a name, or the target of its PTR or CNAME record.
	records        map[string][]string
	isUnresponsive atomic.Bool
	queryCount     atomic.Int64
	serving        sync.WaitGroup
}

func newFakeDNS(t *testing.T) *fakeDNS {
	dns := &fakeDNS{records: map[string][]string{
		"zk1.test.": {"127.0.9.1"}, "1.9.0.127.in-addr.arpa.": {"ZK1.test."},
		"zk2.test.": {"127.0.9.2"}, "2.9.0.127.in-addr.arpa.": {"zk2.test."},
		"3.9.0.127.in-addr.arpa.": {"zk1.test."},
		"alias.test.":             {"zk1.test."},
		"second-name.test.":       {"127.0.9.1"},
		"ensemble.test.":          {"127.0.9.1", "127.0.9.2"},
	}}
	t.Cleanup(dns.serving.Wait)
	return dns
}

func (dns *fakeDNS) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := net.Pipe()
	context.AfterFunc(ctx, func() { client.Close() })
	dns.serving.Go(func() { dns.serveQuery(server) })
	return client, nil
}

// serveQuery responds to one query. As over TCP, each message has a length prefix.
func (dns *fakeDNS) serveQuery(conn net.Conn) {
	defer conn.Close()
	var size uint16
	_ = binary.Read(conn, binary.BigEndian, &size) // after an error, Unpack fails
	query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
	var message dnsmessage.Message
	if err := message.Unpack(query); err != nil {
		return
	}
	dns.queryCount.Add(1)
	if dns.isUnresponsive.Load() {
		_, _ = io.Copy(io.Discard, conn)
		return
	}
	message.Response = true
	message.RecursionAvailable = true
	message.Answers = dns.findAnswers(message.Questions[0].Name, message.Questions[0].Type)
	reply, _ := message.Pack()
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

func (dns *fakeDNS) findAnswers(name dnsmessage.Name, recordType dnsmessage.Type) (answers []dnsmessage.Resource) {
	header := dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET}
	for _, value := range dns.records[strings.ToLower(name.String())] {
		address, err := netip.ParseAddr(value)
		target := dnsmessage.MustNewName(value)
		switch {
		case recordType == dnsmessage.TypePTR:
			answers = append(answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.PTRResource{PTR: target}})
		case err != nil:
			answers = append(answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.CNAMEResource{CNAME: target}})
			answers = append(answers, dns.findAnswers(target, recordType)...)
		case recordType == dnsmessage.TypeA:
			answers = append(answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: address.As4()}})
		}
	}
	return answers
}

func TestLookupCanonicalHost(t *testing.T) {
	resolver := &net.Resolver{PreferGo: true, Dial: newFakeDNS(t).dial}
	noReverse := profile{"libdefaults rdns": {"false"}}
	for _, test := range []struct {
		profile                     profile
		host, expected, expectedErr string
	}{
		{host: "127.0.9.1", expected: "zk1.test"},
		{host: "127.0.9.1", profile: profile{"libdefaults dns_canonicalize_hostname": {"fallback"}}, expected: "zk1.test"},
		{host: "alias.test", expected: "zk1.test"},
		{host: "alias.test", profile: noReverse, expected: "zk1.test"},
		{host: "second-name.test", expected: "zk1.test"},
		{host: "second-name.test", profile: noReverse, expected: "second-name.test"},
		{host: "ensemble.test", expected: "ensemble.test"},
		{host: "127.0.9.1", profile: noReverse, expectedErr: "disables rdns"},
		{host: "alias.test", profile: profile{"libdefaults dns_canonicalize_hostname": {"No"}}, expectedErr: "disables dns_canonicalize_hostname"},
		{host: "127.0.9.3", expectedErr: "does not resolve to that address"},
		{host: "127.0.9.4", expectedErr: "not in DNS"},
		{host: "missing.test", expectedErr: "not in DNS"},
	} {
		actual, err := lookupCanonicalHost(t.Context(), resolver, test.profile, test.host)
		assert.Equal(t, test.expected, actual, test)
		if test.expectedErr == "" {
			assert.NoError(t, err, test)
		} else {
			assert.ErrorIs(t, err, errNoCanonicalName, test)
			assert.ErrorContains(t, err, test.expectedErr, test)
		}
	}
}

func TestListedNameIsTriedFirst(t *testing.T) {
	env := newTestEnv(t)
	env.addPrincipal("/127.0.9.1@" + realm)
	env.addPrincipal("/zk1.test@" + realm)
	_, err := env.newSASL(Config{Keytab: env.addPrincipal("@" + realm), Service: env.user}).Login(env.ctx, "127.0.9.1")
	require.NoError(t, err)
	assert.Zero(t, env.dns.queryCount.Load())
}

func TestCanonicalNameOutlivesItsTicket(t *testing.T) {
	env := newTestEnv(t)
	env.addPrincipal("/zk1.test@" + realm)
	m := env.newSASL(Config{Keytab: env.addPrincipal("@" + realm), Service: env.user})
	_, err := m.Login(env.ctx, "127.0.9.1")
	require.NoError(t, err)
	queryCount := env.dns.queryCount.Load()
	m.(opaque)().serviceTickets.Clear()
	exchange, err := m.Login(env.ctx, "127.0.9.1")
	require.NoError(t, err)
	assert.Equal(t, queryCount, env.dns.queryCount.Load())

	// After a rejection, the address may belong to another host.
	require.Error(t, exchange(func([]byte) ([]byte, error) { return nil, rxlock.ErrPermission }))
	_, err = m.Login(env.ctx, "127.0.9.1")
	require.NoError(t, err)
	assert.Greater(t, env.dns.queryCount.Load(), queryCount)
}

func TestLookupEndsWithItsContext(t *testing.T) {
	env := newTestEnv(t)
	env.dns.isUnresponsive.Store(true)
	m := env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)})
	for _, host := range []string{"127.0.9.1", "alias.test"} {
		ctx, cancel := context.WithCancel(env.ctx)
		env.dns.queryCount.Store(0)
		result := make(chan error, 1)
		go func() {
			_, err := m.Login(ctx, host)
			result <- err
		}()
		require.Eventually(t, func() bool { return env.dns.queryCount.Load() > 0 }, testTimeout, pollInterval)
		cancel()
		err := <-result
		assert.ErrorContains(t, err, "the lookup of the canonical name failed")
		assert.NotErrorIs(t, err, rxlock.ErrPermission)
	}
}

// The client has a ticket for only the first server, whose name is in /etc/hosts.
func TestHoldSurvivesAReconnectWithoutDNS(t *testing.T) {
	env := newTestEnv(t)
	m := env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)})
	c, err := rxlock.Connect(env.ctx, env.serverProxy.Addr()+",127.0.9.4,127.0.9.5", rxlock.WithSASL(m), rxlock.WithSessionTimeout(40*time.Second))
	require.NoError(t, err)
	defer c.Close()
	h := env.mustReadLock(c)
	env.dns.isUnresponsive.Store(true)
	env.requireHoldSurvivesReconnect(c, h)
}

func TestDisabledLookupIsNamed(t *testing.T) {
	env := newTestEnv(t)
	env.krb5Conf = mustWriteFile(t, env.dir, "rdns.conf", zkserver.FormatKrb5Conf(env.kdc.Addr())+"[libdefaults]\nrdns = false")
	env.assertDenied(Config{Keytab: env.addPrincipal("@" + realm)}, "disables rdns")
}
