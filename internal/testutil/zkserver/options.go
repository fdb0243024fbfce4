package zkserver

import (
	"os"
	"slices"
	"strconv"
	"time"
)

// An Option configures a server, or each server of an ensemble.
type Option func(*options)

type options struct {
	home           string   // the directory of an unpacked release; empty for Debian's
	config         []string // lines of zoo.cfg; a later line overrides an earlier one with the same key
	jvmFlags       []string
	hasFullJIT     bool
	hasPeerProxies bool
	hasTLS         bool
	jaasConfig     string // the text of the JAAS file, if there is one

	voterCount, observerCount int
}

// quickStartFlags reduce the JVM's startup time and memory, at the cost of peak speed.
var quickStartFlags = []string{
	"-XX:TieredStopAtLevel=1", "-XX:-Inline", "-XX:CompileThresholdScaling=4", "-XX:+UseSerialGC", "-Xmx512m",
	"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
}

func newOptions(opts []Option) options {
	o := options{home: os.Getenv(homeEnv), voterCount: 3, config: []string{
		"tickTime=2000", "initLimit=10", "syncLimit=5",
		"clientPortAddress=" + loopback,
		"maxClientCnxns=0",
		"clientPortListenBacklog=4096",
		"admin.enableServer=false",
		"4lw.commands.whitelist=*",
		"forceSync=yes",
		"preAllocSize=4096",
	}}
	for _, opt := range opts {
		opt(&o)
	}
	if !o.hasFullJIT {
		o.jvmFlags = slices.Concat(quickStartFlags, o.jvmFlags)
	}
	return o
}

// WithHome runs the release that is unpacked in home, regardless of ZOOKEEPER_HOME.
func WithHome(home string) Option { return func(o *options) { o.home = home } }

// WithTick sets tickTime, by default ZooKeeper's own 2 s. The server grants session timeouts of 2
// to 20 ticks, and a follower's connection to its leader times out after 5.
func WithTick(tick time.Duration) Option {
	return WithConfig("tickTime=" + strconv.FormatInt(tick.Milliseconds(), 10))
}

// WithConfig adds "key=value" lines to zoo.cfg. They override the defaults.
func WithConfig(lines ...string) Option {
	return func(o *options) { o.config = append(o.config, lines...) }
}

// WithJVMFlags adds arguments for java, such as "-Dznode.container.checkIntervalMs=100".
func WithJVMFlags(flags ...string) Option {
	return func(o *options) { o.jvmFlags = append(o.jvmFlags, flags...) }
}

// WithoutLocale gives the JVM the charset that it has under LANG=C.
func WithoutLocale() Option { return WithJVMFlags("-Dfile.encoding=ANSI_X3.4-1968") }

// WithFullJIT runs the JVM as it runs in production, which benchmarks need.
// By default it is tuned to start quickly.
func WithFullJIT() Option { return func(o *options) { o.hasFullJIT = true } }

// WithPeerProxies connects an ensemble's servers through proxies, which [Ensemble.Partition] requires.
func WithPeerProxies() Option { return func(o *options) { o.hasPeerProxies = true } }

// WithVoters sets the number of voters in an ensemble, by default three. A leader and a follower
// require at least two.
func WithVoters(n int) Option { return func(o *options) { o.voterCount = n } }

// WithObservers adds n [Ensemble.Observers], which all use one follower as their observer master.
func WithObservers(n int) Option { return func(o *options) { o.observerCount = n } }

// WithTLS opens [Server.TLSAddr] in addition to the plaintext port, with the server certificate of certs.
func WithTLS(certs *Certs) Option { return withTLS(certs, "none") }

// WithMutualTLS is WithTLS, and requires a client certificate from the same authority.
func WithMutualTLS(certs *Certs) Option { return withTLS(certs, "need") }

func withTLS(certs *Certs, clientAuth string) Option {
	return func(o *options) {
		o.hasTLS = true
		o.config = append(o.config,
			"secureClientPortAddress="+loopback,
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.type=PEM", "ssl.keyStore.location="+formatConfigPath(certs.serverFile),
			"ssl.trustStore.type=PEM", "ssl.trustStore.location="+formatConfigPath(certs.CAFile),
			"ssl.hostnameVerification=false", // of clients, by reverse lookup
			"ssl.clientAuth="+clientAuth,
		)
	}
}
