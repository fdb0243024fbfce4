// Rxlock runs a command under a ZooKeeper lock, as flock(1) does under a file
// lock, and lists the holders and waiters of a lock.
//
// Usage:
//
//	rxlock run [flags] PATH [--] COMMAND...
//	rxlock ls [-r] [--json] PATH
//	rxlock watch [--json] PATH
//	rxlock top [--once] [--json] [PATH]
//	rxlock leader PATH
//	rxlock get PATH
//	rxlock revoke PATH
//	rxlock break [--node NAME] PATH
//	rxlock dev-server [--listen ADDRESS]
//
// Run "rxlock help" for the flags.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
)

func main() {
	job.ServeAsGuard()
	if cmd, err := newRootCommand().ExecuteC(); err != nil {
		os.Exit(reportError(cmd, err))
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "rxlock",
		Short: "Run commands under ZooKeeper locks, and inspect locks",
		Example: `  export RXLOCK_SERVERS=zk1:2181,zk2:2181,zk3:2181
  rxlock run /jobs/backup ./backup.sh
  rxlock ls -r /jobs
  source <(rxlock completion bash)`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// Cobra's shorthand for --version is -v, and flock's is -V.
	root.Version = getVersion()
	root.Flags().BoolFuncP("version-V", "V", "", func(string) error { return root.Flags().Set("version", "true") })
	root.Flag("version-V").Hidden = true
	conn := newConnectionFlags(root)
	root.AddCommand(newRunCommand(conn), newLsCommand(conn), newWatchCommand(conn), newTopCommand(conn), newLeaderCommand(conn),
		newGetCommand(conn), newRevokeCommand(conn), newBreakCommand(conn), newDevServerCommand(conn))
	return root
}

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func printVersion() error {
	_, err := fmt.Println("rxlock version", getVersion())
	return classifyError(err)
}

// setPathHandler configures cmd to take one path argument, validate it with check and pass
// it to handle. It returns cmd.
func setPathHandler(cmd *cobra.Command, check func(string) error, handle func(path string) error) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one PATH, got %d arguments", len(args))
		}
		path := trimTrailingSlashes(args[0])
		if err := check(path); err != nil {
			return err
		}
		return classifyError(handle(path))
	}
	return cmd
}

// trimTrailingSlashes removes the slashes that users and shell completion append to a
// directory. It leaves "/" unchanged.
func trimTrailingSlashes(path string) string {
	if trimmed := strings.TrimRight(path, "/"); trimmed != "" {
		return trimmed
	}
	return path
}
