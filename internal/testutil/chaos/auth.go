//go:build unix

package main

import (
	"fmt"
	"io"
	"log"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const (
	saslUser  = "chaos"
	superuser = "super"
	password  = "secret"
)

// saslServerOptions make a server close a connection that sends a request before it has
// authenticated. go-zookeeper has no SASL, so the harness's own sessions are a digest superuser's.
var saslServerOptions = []zkserver.Option{
	zkserver.WithSASLDigest(map[string]string{saslUser: password}),
	zkserver.WithConfig("enforce.auth.enabled=true", "enforce.auth.schemes=sasl,digest"),
	zkserver.WithJVMFlags("-Dzookeeper.DigestAuthenticationProvider.superDigest=" + zk.DigestACL(zk.PermAll, superuser, password)[0].ID),
}

func listAuthOptions(usesSASL bool) []rxlock.Option {
	if !usesSASL {
		return nil
	}
	return []rxlock.Option{rxlock.WithSASL(rxlock.SASLDigest(saslUser, password))}
}

// openAdminSession returns a session that may access every znode, on a server that has applied
// every earlier write. The caller must close it.
func openAdminSession(addrs ...string) (*zk.Conn, error) {
	conn, _, err := zk.Connect(addrs, waitTimeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	err = conn.AddAuth("digest", []byte(superuser+":"+password))
	if err == nil {
		_, err = conn.Sync("/")
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot open a session at %v: %w", addrs, err)
	}
	return conn, nil
}
