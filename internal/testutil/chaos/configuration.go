//go:build unix

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A configuration defines the servers, the clients and the faults of one run.
type configuration struct {
	name string
	run  func(ctx context.Context, config configuration, duration time.Duration, seed uint64) (result string, err error)

	home        string // the release on which the servers start; empty for zkserver's default
	upgradeHome string // the release of a rolling upgrade during the run; empty for none
	usesSASL    bool   // the servers require authentication, and each znode is restricted to its user

	clientCount      int
	workload         workload
	slowClockRate    clockRate // of slowClockClientCount clients
	slowClockProgram string    // their executable, from buildSlowClockProgram
	faultGroups      []faultGroup
	// The run must have each fault of faultGroups, each of requiredEffects, and a grant of each of requiredKinds.
	requiredEffects []string
	requiredKinds   []sharingKind
}

// listConfigurations returns every configuration. currentHome has a later release than Debian's.
func listConfigurations(currentHome string) []configuration {
	debian := configuration{
		name:            "debian",
		run:             runExpectingNoViolation,
		clientCount:     5,
		workload:        soloWorkload,
		slowClockRate:   trueClockRate * 7 / 8, // the bound in docs/guarantees.md
		faultGroups:     newFaultGroups(serverFaults, clientFaults),
		requiredEffects: []string{effectFullSync, effectFuzzyRestart},
		requiredKinds:   sharingKinds,
	}

	current := debian
	current.name = "current"
	current.home = currentHome

	sasl := current
	sasl.name = "sasl"
	sasl.usesSASL = true

	interop := current
	interop.name = "interop"
	interop.workload = interopWorkload
	interop.clientCount = len(interopWorkload.peerSets)
	interop.requiredKinds = []sharingKind{sharingWriterBatch, sharingPermitBatch}

	interopSASL := interop
	interopSASL.name = "interop-sasl"
	interopSASL.usesSASL = true

	upgrade := debian
	upgrade.name = "upgrade"
	upgrade.upgradeHome = currentHome
	upgrade.requiredEffects = append(slices.Clone(debian.requiredEffects), effectMixedVersions, effectUpgradeComplete)

	// This shows that the harness can fail, and that the slow clock is the one on which the lease depends.
	brokenClock := configuration{
		name:          "broken-clock",
		run:           runExpectingOverlap,
		clientCount:   5,
		workload:      soloWorkload,
		slowClockRate: trueClockRate / 3,
		faultGroups:   newFaultGroups(nil, []fault{blackholeSlowClient}),
	}

	// This too shows that the harness can fail. Only rxlock's clock can be slowed, so none is.
	comparison := configuration{
		name:          "comparison",
		run:           runComparison,
		home:          currentHome,
		clientCount:   5,
		workload:      comparisonWorkload,
		slowClockRate: trueClockRate,
		faultGroups: newFaultGroups(serverFaults,
			slices.DeleteFunc(slices.Clone(clientFaults), func(f fault) bool { return f.name == blackholeSlowClient.name })),
	}

	return []configuration{brokenClock, debian, current, sasl, upgrade, interop, interopSASL, comparison}
}

// selectConfigurations returns the configurations with the given names, or all if there is no name.
func selectConfigurations(all []configuration, names []string) (selected []configuration, err error) {
	if len(names) == 0 {
		return all, nil
	}
	for _, name := range names {
		i := slices.Index(listNames(all), name)
		if i < 0 {
			return nil, fmt.Errorf("unknown configuration %q, expected one of %v", name, listNames(all))
		}
		selected = append(selected, all[i])
	}
	return selected, nil
}

func listNames(configs []configuration) (names []string) {
	for _, config := range configs {
		names = append(names, config.name)
	}
	return names
}

func (config configuration) listServerOptions() (options []zkserver.Option) {
	if config.home != "" {
		options = append(options, zkserver.WithHome(config.home))
	}
	if config.usesSASL {
		options = append(options, saslServerOptions...)
	}
	return options
}

// listRequiredFaults returns the names of the faults and the effects without which a run fails.
func (config configuration) listRequiredFaults() []string {
	names := slices.Clone(config.requiredEffects)
	for _, group := range config.faultGroups {
		for _, f := range group.faults {
			names = append(names, f.name)
		}
	}
	return names
}
