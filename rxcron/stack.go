package rxcron

import (
	"bytes"
	"runtime"
	"strconv"
)

// This file has all that the package reads from stack traces. Gocron passes an Elector only
// the job's context, which is not cancelled when a run returns. But it calls IsLeader from
// runJob, on the goroutine that then runs the job. The elector's tests fail if a gocron
// release renames that function.
const runJobFrame = "\ngithub.com/go-co-op/gocron/v2.(*executor).runJob("

type goroutineID uint64

// getCurrentJobGoroutine returns the id of the calling goroutine, and whether it is in runJob.
func getCurrentJobGoroutine() (id goroutineID, isInRunJob bool) {
	return parseStackTrace(readStackTraces(false))
}

// listJobGoroutines returns the goroutines that are in runJob, for every scheduler of the
// process. It stops the world, so it must not be called for each tick.
func listJobGoroutines() []goroutineID {
	var ids []goroutineID
	for trace := range bytes.SplitSeq(readStackTraces(true), []byte("\n\n")) {
		if id, isInRunJob := parseStackTrace(trace); isInRunJob {
			ids = append(ids, id)
		}
	}
	return ids
}

func readStackTraces(allGoroutines bool) []byte {
	size := 4 << 10
	if allGoroutines {
		size *= runtime.NumGoroutine()
	}
	for ; ; size *= 2 {
		buffer := make([]byte, size)
		if length := runtime.Stack(buffer, allGoroutines); length < size {
			return buffer[:length]
		}
	}
}

// parseStackTrace parses a trace that starts with "goroutine <id> ". The runtime elides
// only the middle of a deep stack, so gocron's frames, the outermost, are always present.
func parseStackTrace(trace []byte) (id goroutineID, isInRunJob bool) {
	idText, _, _ := bytes.Cut(bytes.TrimPrefix(trace, []byte("goroutine ")), []byte(" "))
	parsedID, err := strconv.ParseUint(string(idText), 10, 64)
	return goroutineID(parsedID), err == nil && bytes.Contains(trace, []byte(runJobFrame))
}
