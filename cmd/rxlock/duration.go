package main

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// unitNames lists the spellings of each unit, in lower case.
var unitNames = map[time.Duration][]string{
	time.Nanosecond:  {"ns"},
	time.Microsecond: {"us", "\u00b5s", "\u03bcs"}, // the micro sign, and the letter mu
	time.Millisecond: {"ms"},
	time.Second:      {"s", "sec", "secs", "second", "seconds"},
	time.Minute:      {"m", "min", "mins", "minute", "minutes"},
	time.Hour:        {"h", "hr", "hrs", "hour", "hours"},
	day:              {"d", "day", "days"},
	7 * day:          {"w", "week", "weeks"},
}

// calendarUnitNames are the units that have no fixed length.
var calendarUnitNames = []string{"mo", "mon", "month", "months", "y", "yr", "year", "years"}

// durationTermPattern matches a number and its unit, which may be missing.
var durationTermPattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\pZ]*(\pL*)[\s\pZ]*`)

var errDurationSyntax = errors.New("expected seconds such as 0.3, or a duration such as 500ms, 1m30s or 1d12h")

// A durationFlag is a flag value that accepts seconds, as flock(1) does, or numbers with units.
type durationFlag time.Duration

func (d *durationFlag) Set(text string) error {
	parsed, err := parseDuration(text)
	if err != nil {
		return err
	}
	*d = durationFlag(parsed)
	return nil
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (*durationFlag) Type() string { return "duration" }

// parseDuration returns the sum of the terms in text, truncated to nanoseconds.
func parseDuration(text string) (time.Duration, error) {
	text = strings.TrimPrefix(strings.TrimSpace(text), "+")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= 0 {
		text = strconv.FormatFloat(math.Abs(seconds), 'f', -1, 64) + "s"
	}
	if text == "" {
		return 0, errDurationSyntax
	}
	sum := new(big.Rat)
	for text != "" {
		match := durationTermPattern.FindStringSubmatch(text)
		if match == nil {
			return 0, errDurationSyntax
		}
		text = text[len(match[0]):]
		term, err := parseDurationTerm(match[1], match[2])
		if err != nil {
			return 0, err
		}
		sum.Add(sum, term)
	}
	nanoseconds := new(big.Int).Quo(sum.Num(), sum.Denom())
	if !nanoseconds.IsInt64() {
		return 0, fmt.Errorf("it exceeds the maximum of %dd", math.MaxInt64/day)
	}
	return time.Duration(nanoseconds.Int64()), nil
}

// parseDurationTerm returns the nanoseconds in number times the unit called unitName.
func parseDurationTerm(number, unitName string) (*big.Rat, error) {
	count, isNumber := new(big.Rat).SetString(number)
	unit := findUnit(unitName)
	switch {
	case unitName == "":
		return nil, fmt.Errorf("%s has no unit; %w", number, errDurationSyntax)
	case unitName == "M":
		return nil, errors.New("the unit M may mean minutes or months; write m for minutes, or days such as 30d")
	case slices.Contains(calendarUnitNames, strings.ToLower(unitName)):
		return nil, errors.New("months and years vary in length; write days, such as 30d")
	case unit == 0 || !isNumber:
		return nil, errDurationSyntax
	}
	return count.Mul(count, big.NewRat(int64(unit), 1)), nil
}

// findUnit returns the unit that is called name, in any case, or 0.
func findUnit(name string) time.Duration {
	for unit, names := range unitNames {
		if slices.Contains(names, strings.ToLower(name)) {
			return unit
		}
	}
	return 0
}
