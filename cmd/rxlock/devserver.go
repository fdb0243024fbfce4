package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rxlock/rxlock/stream"
	"github.com/rxlock/rxlock/zktest"
)

func newDevServerCommand(conn *connectionFlags) *cobra.Command {
	var listenText string
	cmd := &cobra.Command{
		Use:   "dev-server [flags]",
		Short: "Run an in-memory ZooKeeper server, for development only",
		Long: `Run an in-memory server that implements ZooKeeper's protocol, until it gets INT, TERM or HUP.
It keeps nothing: locks, data and fencing tokens start again with each run. It has no
replication, TLS or SASL, so do not use it in production.`,
		Example: `  rxlock dev-server &
  rxlock run /demo echo hello`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("expected no arguments; set the address with --listen")
			}
			if err := rejectClientFlags(cmd); err != nil {
				return err
			}
			address, err := parseListenAddress(listenText)
			if err != nil {
				return err
			}
			return classifyError(runDevServer(address, conn.servers))
		},
	}
	cmd.SetUsageFunc(printLocalUsage)
	cmd.Flags().StringVar(&listenText, "listen", defaultServers,
		"the `address`: HOST:PORT, HOST, PORT, or :PORT for all interfaces; port 0 selects a free port")
	return cmd
}

// printLocalUsage omits the inherited flags, which configure a client. A usage template would
// disable the linker's removal of unused methods, and add megabytes to the binary.
func printLocalUsage(cmd *cobra.Command) error {
	_, err := fmt.Fprintf(cmd.OutOrStderr(), "Usage:\n  %s\n\nExamples:\n%s\n\nFlags:\n%s", cmd.UseLine(), cmd.Example, cmd.LocalFlags().FlagUsages())
	return err
}

// rejectClientFlags returns an error if an inherited flag is set. Ignoring one such as --tls
// would suggest that the server is protected.
func rejectClientFlags(cmd *cobra.Command) (err error) {
	cmd.InheritedFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			err = fmt.Errorf("--%s configures a client; dev-server takes only --listen", f.Name)
		}
	})
	return err
}

// parseListenAddress returns text as host:port. A host or a port on its own is completed from
// defaultServers. An empty host before a colon means all interfaces.
func parseListenAddress(text string) (string, error) {
	defaultHost, defaultPort, _ := net.SplitHostPort(defaultServers)
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	switch {
	case err == nil:
	case strings.Trim(text, "-0123456789") == "":
		host = defaultHost
		port = text
	default:
		host = cmp.Or(strings.Trim(text, "[]"), text)
		port = defaultPort
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host != "" && !isValidHost(host) {
		return "", fmt.Errorf("--listen is %q; expected HOST:PORT, HOST, PORT or :PORT, with a port from 0 to 65535", text)
	}
	return net.JoinHostPort(host, port), nil
}

// isValidHost reports whether host is a name or an IP address that --servers accepts.
func isValidHost(host string) bool {
	address := net.JoinHostPort(host, "1")
	servers, _, err := stream.ParseServers(address)
	return err == nil && servers[0] == address
}

// runDevServer serves on address until a signal arrives. clientServers is the list that the
// other commands would connect to.
func runDevServer(address, clientServers string) error {
	signals := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(sig) { // as HUP is under nohup
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	server, err := zktest.Listen(address)
	if err != nil {
		return explainListenError(address, err)
	}
	defer server.Close()
	printDevServerStatus(os.Stdout, os.Stderr, netip.MustParseAddrPort(server.Addr()), clientServers)
	<-signals
	return nil
}

func explainListenError(address string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("cannot listen on %s: the port is in use, perhaps by ZooKeeper or another dev-server; choose another with --listen", address)
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		err = opErr.Err
	}
	return fmt.Errorf("cannot listen on %s: %w", address, err)
}

// printDevServerStatus prints the address of the server on stdout, where a script can read the
// port, and any warnings on stderr.
func printDevServerStatus(stdout, stderr io.Writer, address netip.AddrPort, clientServers string) {
	status := fmt.Sprintf("rxlock: dev-server is listening on %s\n", address)
	status += "rxlock: it keeps nothing: all locks and data are lost when it stops\n"
	if !address.Addr().IsLoopback() {
		fmt.Fprintf(stderr, "rxlock: warning: %s is not a loopback address, so other hosts can connect without authentication\n", address)
	}
	if address.Addr().IsUnspecified() {
		address = netip.AddrPortFrom(netip.MustParseAddrPort(defaultServers).Addr(), address.Port())
	}
	if clientServers != address.String() {
		status += fmt.Sprintf("rxlock: to use it, export RXLOCK_SERVERS=%s\n", address)
	}
	fmt.Fprint(stdout, status) // in one write, since a second would raise SIGPIPE under head -1
}
