package zkserver

import (
	"fmt"
	"strings"
)

// WithSASLDigest enables DIGEST-MD5 authentication; users maps user names to passwords. It disables
// FIPS mode, in which ZooKeeper 3.9 rejects that mechanism. A later
// WithJVMFlags("-Dzookeeper.fips-mode=true") overrides that.
func WithSASLDigest(users map[string]string) Option {
	module := "org.apache.zookeeper.server.auth.DigestLoginModule required"
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	for user, password := range users {
		module += fmt.Sprintf(` user_%s="%s"`, user, escape.Replace(password))
	}
	return func(o *options) {
		withSASL(module)(o)
		o.jvmFlags = append(o.jvmFlags, "-Dzookeeper.fips-mode=false")
	}
}

// RequireSASL rejects clients that have not authenticated by SASL.
func RequireSASL() Option { return WithConfig("sessionRequireClientSASLAuth=true") }

func withSASL(module string) Option {
	return func(o *options) {
		o.jaasConfig = "Server { " + module + "; };"
		o.config = append(o.config, "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
	}
}
