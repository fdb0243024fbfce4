package zkserver

import "fmt"

// Kerberized is a KDC, and a server that requires its tickets.
type Kerberized struct {
	*Server
	KDC *KDC
}

// ShareKerberized returns a shared KDC and server, which start on first use.
func ShareKerberized(opts ...Option) *Shared[*Kerberized] {
	return newShared(func(opts ...Option) (*Kerberized, error) {
		kdc, err := newKDC()
		if err != nil {
			return nil, err
		}
		server, err := New(append(opts, withKerberos(kdc), RequireSASL())...)
		if err != nil {
			kdc.Close()
			return nil, err
		}
		return &Kerberized{server, kdc}, nil
	}, opts)
}

// Close closes the server and the KDC.
func (k *Kerberized) Close() {
	k.Server.Close()
	k.KDC.Close()
}

// withKerberos makes the server authenticate the principals of kdc. Its own principal is
// [ServicePrincipal].
func withKerberos(kdc *KDC) Option {
	return func(o *options) {
		o.jvmFlags = append(o.jvmFlags, "-Djava.security.krb5.conf="+kdc.configFile())
		withSASL(fmt.Sprintf(`com.sun.security.auth.module.Krb5LoginModule required
			isInitiator=false storeKey=true useKeyTab=true keyTab=%q principal=%q`, kdc.serverKeytab(), ServicePrincipal+"@"+Realm))(o)
	}
}
