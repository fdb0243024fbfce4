package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// A config holds the parsed command line.
type config struct {
	setups                      []setupName
	impls                       []implName
	workloads                   []workload
	probes                      []probe
	usesAllSetups               bool // run each workload and probe on every setup
	roundCount                  int
	runDuration, warmUpDuration time.Duration
	chartFile, cpuProfileFile   string // file names
}

// parseConfig parses args, and prints usage and warnings to stderr.
func parseConfig(args []string, stderr io.Writer) (config, error) {
	c := config{setups: setupNames}
	var pattern *regexp.Regexp
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("setups", "a `list` out of loopback, 2ms and ensemble (default all)", newListParser(&c.setups, setupNames))
	flags.Func("impls", "a `list` out of rxlock, uncached, zk, curator, etcd, redsync and rueidislock (default all)", newListParser(&c.impls, implNames))
	flags.Func("run", "only the workloads whose name matches this `regexp`", func(text string) (err error) {
		pattern, err = regexp.Compile(text)
		return err
	})
	flags.Func("shape", fmt.Sprintf("a custom workload, instead of the built-in ones; may be repeated. Its `settings` read like\n"+
		"clients=3,workers=10,locks=2,hold=1ms,subscribers=5,walk=round,op=lock,cache=5s\n"+
		"workers: on each client; walk: stay, round, own, random, fresh or alternate; cache: for WithCaching;\n"+
		"permits: with op=semaphore; parts: with op=all, the locks acquired at once;\n"+
		"writepercent: with op=read, the probability that a cycle is a write;\n"+
		"dialect=true: use Curator's dialect;\n"+
		"writer: with op=read, the interval at which one more client writes; op: one of %v", ops), func(text string) error {
		_, err := parseLoadSpec(text)
		c.workloads = append(c.workloads, workload{id: text, title: "`" + text + "`", specText: text, setups: setupNames, referenceSetups: singleServerSetups})
		return err
	})
	flags.BoolVar(&c.usesAllSetups, "everywhere", false, "run each workload on all of -setups, and not only on its own")
	flags.IntVar(&c.roundCount, "rounds", 3, "runs of each library on each workload")
	flags.DurationVar(&c.runDuration, "duration", time.Second, "minimum measured duration of each run; half of it for most detail workloads")
	flags.DurationVar(&c.warmUpDuration, "warm", 3*time.Second, "duration of each step of the JVMs' warm-up; 0 skips it")
	flags.StringVar(&c.chartFile, "chart", "", "draw the headline workloads into this .svg or .png `file`")
	flags.StringVar(&c.cpuProfileFile, "cpuprofile", "", "write a CPU profile of rxlock's runs to this `file`")

	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		printUsage(flags, stderr)
		return c, err
	case err != nil:
		return c, err
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q: choose workloads with -run", flags.Arg(0))
	case c.roundCount < 1 || c.runDuration <= 0 || c.warmUpDuration < 0:
		return c, fmt.Errorf("-rounds (%d) and -duration (%v) must be above 0, and -warm (%v) at least 0", c.roundCount, c.runDuration, c.warmUpDuration)
	case c.chartFile != "" && !slices.Contains([]string{".svg", ".png"}, filepath.Ext(c.chartFile)):
		return c, fmt.Errorf("-chart %q: the name must end in .svg or .png", c.chartFile)
	}
	if c.impls == nil {
		c.impls = findInstalledImpls(stderr)
	}
	return c, c.selectWorkloads(pattern)
}

// selectWorkloads adds the built-in workloads and probes that match pattern, which may be nil.
func (c *config) selectWorkloads(pattern *regexp.Regexp) error {
	if pattern == nil && c.workloads != nil {
		return nil
	}
	isSelected := func(id string, setups []setupName) bool {
		return (pattern == nil || pattern.MatchString(id)) &&
			slices.ContainsFunc(setups, func(s setupName) bool { return slices.Contains(c.setups, s) })
	}
	for _, w := range catalog {
		if c.usesAllSetups {
			w.setups = setupNames
		}
		if isSelected(w.id, w.setups) {
			c.workloads = append(c.workloads, w)
		}
	}
	for _, p := range probes {
		if c.usesAllSetups {
			p.setups = setupNames
		}
		if isSelected(p.id, p.setups) && slices.Contains(c.impls, implRxlock) {
			c.probes = append(c.probes, p)
		}
	}
	if c.workloads == nil && c.probes == nil {
		return fmt.Errorf("no workload of %v matches %q: -h lists them", c.setups, pattern)
	}
	return nil
}

// newListParser returns a flag parser that stores a comma-separated subset of choices in list.
func newListParser[T ~string](list *[]T, choices []T) func(string) error {
	return func(text string) error {
		*list = nil
		for _, item := range splitList(text) {
			value, err := parseChoice(T(item), choices)
			if err != nil {
				return err
			}
			if !slices.Contains(*list, value) {
				*list = append(*list, value)
			}
		}
		if *list == nil {
			return errors.New("the list is empty")
		}
		return nil
	}
}

// findInstalledImpls returns every library, except those whose etcd or Redis server is not installed.
func findInstalledImpls(stderr io.Writer) []implName {
	return slices.DeleteFunc(slices.Clone(implNames), func(impl implName) bool {
		if impl.usesZooKeeper() {
			return false
		}
		_, err := exec.LookPath(keyValueServers[impl].program)
		if err != nil {
			fmt.Fprintf(stderr, "skipping %s (on Debian: apt-get install %s)\n", impl, keyValueServers[impl].pkg)
		}
		return err != nil
	})
}

func printUsage(flags *flag.FlagSet, w io.Writer) {
	fmt.Fprint(w, "Compares rxlock with other locks. Markdown goes to standard output, progress to standard error.\n\n")
	flags.SetOutput(w)
	flags.PrintDefaults()
	fmt.Fprint(w, "\nWorkloads, of which -run '^(main|kinds|cached)/' selects those of the summary:\n")
	const lineFormat = "  %-22s %s %v\n"
	for _, entry := range catalog {
		fmt.Fprintf(w, lineFormat, entry.id, entry.title, entry.setups)
	}
	for _, p := range probes {
		fmt.Fprintf(w, lineFormat, p.id, p.title, p.setups)
	}
}
