package main

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/kerberos"
)

// saslFlags holds the flags that select a SASL mechanism.
type saslFlags struct {
	file        string
	useKerberos bool
	kerberos    kerberos.Config
}

func (f *saslFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.file, "sasl-file", "", "`file` with user:password for SASL's DIGEST-MD5; or put that in $RXLOCK_SASL")
	flags.BoolVar(&f.useKerberos, "kerberos", false, "authenticate with Kerberos, as configured in $KRB5_CONFIG; any --kerberos-* flag implies it")
	flags.StringVar(&f.kerberos.Keytab, "kerberos-keytab", "", "keytab `file` to log in with (default: kinit's tickets, in $KRB5CCNAME)")
	flags.StringVar(&f.kerberos.Principal, "kerberos-principal", "", "`name` to log in as, where _HOST is this host (default: the keytab's first, or that of the tickets)")
	flags.StringVar(&f.kerberos.Service, "kerberos-service", "", "the servers' principal `name`, where _HOST is each server's host (default zookeeper/_HOST)")
}

// buildMechanism returns the selected mechanism, or nil if there is none.
func (f *saslFlags) buildMechanism() (rxlock.SASL, error) {
	if f.useKerberos || f.kerberos != (kerberos.Config{}) {
		if f.file != "" {
			return nil, errors.New("--sasl-file and --kerberos are different mechanisms; choose one")
		}
		return kerberos.New(f.kerberos)
	}
	user, password, err := readPassword("--sasl-file", f.file, "RXLOCK_SASL")
	if user == "" {
		return nil, err
	}
	return rxlock.SASLDigest(user, password), nil
}
