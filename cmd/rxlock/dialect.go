package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rxlock/rxlock"
)

var dialects = []rxlock.Dialect{rxlock.CuratorReadWrite, rxlock.CuratorLatch, rxlock.CuratorSemaphore, rxlock.Kazoo}

// A dialectFlag is a flag value that accepts the name of an rxlock.Dialect, in any case,
// with or without dashes, underscores or spaces between its words.
type dialectFlag struct {
	rxlock.Dialect
	isSet bool
}

func (d *dialectFlag) Set(text string) error {
	input := strings.Join(strings.Fields(strings.NewReplacer("-", "", "_", "").Replace(text)), "")
	for _, known := range dialects {
		if strings.EqualFold(input, known.String()) {
			*d = dialectFlag{known, true}
			return nil
		}
	}
	return errors.New("expected " + formatDialectNames())
}

func (d *dialectFlag) String() string {
	if !d.isSet {
		return ""
	}
	return d.Dialect.String()
}

func (*dialectFlag) Type() string { return "name" }

// checkLockMode returns an error if the dialect's recipe does not support the lock mode.
func (d *dialectFlag) checkLockMode(isShared bool, permitCount int) error {
	switch {
	case !d.isSet:
	case isShared && d.Dialect != rxlock.CuratorReadWrite && d.Dialect != rxlock.Kazoo:
		return fmt.Errorf("--dialect %v has no read lock; -s requires %v or %v", d, rxlock.CuratorReadWrite, rxlock.Kazoo)
	case permitCount > 0 && d.Dialect != rxlock.CuratorSemaphore:
		return fmt.Errorf("--dialect %v has no permits; --permits requires %v", d, rxlock.CuratorSemaphore)
	}
	return nil
}

func listDialectNames() (names []string) {
	for _, d := range dialects {
		names = append(names, d.String())
	}
	return names
}

// formatDialectNames returns the names in the form "A, B or C".
func formatDialectNames() string {
	names := listDialectNames()
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}
