package main

import (
	"math/rand/v2"
	"strings"
)

// A writeSchedule is a ring with one letter for each cycle: 'w' for a write, and 'r' for a read.
// Each worker starts at its own offset. Driver.java receives it as text, so every library runs the
// same sequence.
type writeSchedule string

const writeScheduleLength = 100_000

// newWriteSchedule returns a schedule with writePercent writes, in an order that seed determines.
func newWriteSchedule(writePercent int, seed uint64) writeSchedule {
	if writePercent == 0 {
		return "r"
	}
	writeCount := writeScheduleLength * writePercent / 100
	letters := []byte(strings.Repeat("w", writeCount) + strings.Repeat("r", writeScheduleLength-writeCount))
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(letters), func(i, j int) { letters[i], letters[j] = letters[j], letters[i] })
	return writeSchedule(letters)
}

// getOffset returns the index of the first cycle of the worker at workerIndex.
func (s writeSchedule) getOffset(workerIndex, workerCount int) int {
	return workerIndex * len(s) / workerCount
}

func (s writeSchedule) isWrite(index int) bool { return s[index%len(s)] == 'w' }
