package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
)

// runOptions holds the parsed command line of "rxlock run".
type runOptions struct {
	path      string
	command   []string
	usesShell bool // -c is set

	isNonblocking    bool
	waitTimeout      durationFlag
	hasWaitTimeout   bool // -n or -w is set; with -n, waitTimeout is 0
	isShared         bool
	permitCount      int
	weight           int
	dialect          dialectFlag
	conflictExitCode exitCodeFlag

	minInterval durationFlag
	nodeData    string

	maxHold      durationFlag
	killAfter    durationFlag
	leaveRunning bool
	isVerbose    bool
}

func (r *runOptions) addFlags(flags *pflag.FlagSet) {
	flags.SetInterspersed(false)
	flags.SetNormalizeFunc(normalizeFlockFlag)
	r.conflictExitCode = exitBusy
	exclusive := func(string) error { r.isShared = false; return nil } // the last of -s and -x wins

	flags.BoolVarP(&r.isNonblocking, "nonblock", "n", false, "fail immediately if the lock is busy; also --nb")
	flags.VarP(&r.waitTimeout, "wait", "w", "timeout of the wait: seconds such as 0.3, or 2m; 0 means -n; also --timeout")
	flags.BoolVarP(&r.isShared, "shared", "s", false, "acquire a read lock, which other readers may hold too")
	flags.BoolFuncP("exclusive", "x", "acquire an exclusive lock, which is the default; also -e", exclusive)
	flags.BoolFuncP("exclusive-e", "e", "", exclusive) // a flag can have only one letter
	flags.IntVar(&r.permitCount, "permits", 0, "acquire one of `N` permits of a semaphore")
	flags.IntVar(&r.weight, "weight", 1, "acquire `W` of those permits, all or none")
	flags.Var(&r.dialect, "dialect", "share PATH with a recipe of another library: "+formatDialectNames())
	flags.VarP(&r.conflictExitCode, "conflict-exit-code", "E", "exit code if the lock is busy or the wait times out")
	flags.Var(&r.minInterval, "min-interval", "treat the lock as busy if a run with this flag started less than this long ago, such as 8h or 2d")
	flags.StringVar(&r.nodeData, "data", "", "the `text` that 'rxlock leader' prints, such as an address (default: the --id)")
	flags.StringP("command", "c", "", "run this `string` with $SHELL -c")
	flags.Var(&r.maxHold, "max-hold", "terminate COMMAND and its descendants after this long, as if the lock were lost")
	flags.VarP(&r.killAfter, "kill-after", "k", "time from TERM to KILL, up to 1/5 of the session timeout (default 1/16)")
	flags.BoolVarP(&r.leaveRunning, "close", "o", false, "release the lock when COMMAND exits, and leave its descendants running")
	flags.BoolP("no-fork", "F", false, "has no effect: rxlock must keep running to hold the lock, and forwards signals")
	flags.BoolVar(&r.isVerbose, "verbose", false, "print the holder of a busy lock, and the duration of the wait")
	flags.BoolP("version", "V", false, "print the version")

	flags.BoolP("unlock", "u", false, "")
	flags.Bool("fcntl", false, "")
	for _, name := range []string{"fd", "start", "length"} {
		flags.String(name, "", "")
	}
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Usage == "" })
}

const (
	descriptorUnsupportedReason = "the lock lasts as long as rxlock runs, and no file descriptor can carry it; put the work in COMMAND"
	rangeUnsupportedReason      = "a lock has no byte ranges; use a separate path for each range"
)

// unsupportedFlockFlags maps each flag of flock(1) that needs a file to the reason why it is
// rejected.
var unsupportedFlockFlags = map[string]string{
	"unlock": "the lock is released when its command exits; to request a release, use 'rxlock revoke PATH'",
	"fd":     descriptorUnsupportedReason,
	"fcntl":  "it chooses between two kinds of file lock, and there is no file; omit it",
	"start":  rangeUnsupportedReason,
	"length": rangeUnsupportedReason,
}

// flockFlagNames maps each long option of flock(1) to the name of rxlock's flag.
var flockFlagNames = map[string]string{
	"nonblocking": "nonblock", "nb": "nonblock", "timeout": "wait", "wait": "wait",
	"shared": "shared", "exclusive": "exclusive", "conflict-exit-code": "conflict-exit-code",
	"close": "close", "no-fork": "no-fork", "verbose": "verbose", "help": "help", "version": "version",
	"unlock": "unlock",
}

// normalizeFlockFlag resolves the keys of flockFlagNames and their unambiguous prefixes, as
// getopt_long(3) does.
func normalizeFlockFlag(_ *pflag.FlagSet, input string) pflag.NormalizedName {
	matchedName := ""
	for flockName, name := range flockFlagNames {
		if !strings.HasPrefix(flockName, input) {
			continue
		}
		if matchedName != "" && matchedName != name {
			return pflag.NormalizedName(input)
		}
		matchedName = name
	}
	return pflag.NormalizedName(cmp.Or(matchedName, input))
}

// parseTrailingFlags parses the flags between PATH and COMMAND. args starts at PATH, where
// the first parse stopped.
func (r *runOptions) parseTrailingFlags(flags *pflag.FlagSet, args []string) error {
	if len(args) == 0 {
		return nil
	}
	err := flags.Parse(args[1:])
	r.path = trimTrailingSlashes(args[0])
	r.command = flags.Args()
	return err
}

// resolveFlags validates r, and sets the fields that are derived from flags.
func (r *runOptions) resolveFlags(flags *pflag.FlagSet) error {
	for _, name := range slices.Sorted(maps.Keys(unsupportedFlockFlags)) {
		if flags.Changed(name) {
			return fmt.Errorf("--%s is not supported: %s", name, unsupportedFlockFlags[name])
		}
	}
	if script := flags.Lookup("command"); script.Changed {
		if len(r.command) > 0 {
			return errors.New("-c takes exactly one argument; put the whole command in quotes")
		}
		r.command = job.BuildShellArgs(script.Value.String())
		r.usesShell = true
	}
	r.hasWaitTimeout = r.isNonblocking || flags.Changed("wait")
	if r.isNonblocking {
		r.waitTimeout = 0
	}

	_, atoiErr := strconv.Atoi(r.path)
	switch {
	case r.path == "" && len(r.command) == 0:
		return errors.New("expected PATH and COMMAND")
	case findUnit(r.path) != 0 && hasDurationFlag(flags):
		return fmt.Errorf("expected PATH, got the unit %q; write a time without a space, as in 6%s", r.path, r.path)
	case atoiErr == nil && len(r.command) == 0:
		return fmt.Errorf("cannot lock descriptor %s: %s", r.path, descriptorUnsupportedReason)
	case len(r.command) == 0:
		return errors.New("expected COMMAND after PATH")
	case flags.Changed("permits") && r.permitCount < 1:
		return fmt.Errorf("--permits is %d, and must be at least 1", r.permitCount)
	case flags.Changed("weight") && r.permitCount == 0:
		return errors.New("--weight needs --permits")
	case flags.Changed("weight") && (r.weight < 1 || r.weight > r.permitCount):
		return fmt.Errorf("--weight is %d, and must be from 1 to the %d of --permits", r.weight, r.permitCount)
	case r.permitCount > 0 && (r.isShared || flags.Changed("exclusive") || flags.Changed("exclusive-e")):
		return errors.New("-s, -x and --permits are different kinds of lock; choose one")
	case flags.Changed("kill-after") && r.killAfter == 0:
		return errors.New("--kill-after must be above 0")
	case flags.Changed("max-hold") && r.maxHold == 0:
		return errors.New("--max-hold must be above 0")
	case flags.Changed("min-interval") && r.minInterval == 0:
		return errors.New("--min-interval must be above 0")
	case flags.Changed("data") && r.nodeData == "":
		return errors.New("--data must not be empty")
	}
	return cmp.Or(r.dialect.checkLockMode(r.isShared, r.permitCount), rxlock.CheckPath(r.path))
}

// hasDurationFlag reports whether a flag that takes a time is set.
func hasDurationFlag(flags *pflag.FlagSet) (isSet bool) {
	flags.Visit(func(f *pflag.Flag) { isSet = isSet || f.Value.Type() == "duration" })
	return isSet
}

// An exitCodeFlag is a flag value that accepts 0 to 255, in decimal even with a leading
// zero.
type exitCodeFlag uint8

func (c *exitCodeFlag) Set(text string) error {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return errors.New("expected a number from 0 to 255")
	}
	*c = exitCodeFlag(code)
	return nil
}

func (c *exitCodeFlag) String() string { return strconv.Itoa(int(*c)) }
func (*exitCodeFlag) Type() string     { return "code" }
