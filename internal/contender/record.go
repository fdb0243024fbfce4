package contender

import (
	"strconv"
	"strings"
	"time"
)

// RecordSuffix ends the path of a lock's interval record: the persistent znode whose
// modification time is that of the last grant under a minimum interval. It is a sibling of the
// lock's path, with a name that PathEscape never gives.
const RecordSuffix = "%last-grant"

// RedatedRecordData is the data of a record whose time was in the future, and has been reset.
const RedatedRecordData = "redated"

const restoredPrefix = "restored "

// FormatRestoredRecord returns the data of a record whose last write is undone. A modification
// time cannot be set, so the data has lastGrant, in Unix milliseconds.
func FormatRestoredRecord(lastGrant time.Time) string {
	return restoredPrefix + strconv.FormatInt(max(lastGrant.UnixMilli(), 0), 10)
}

// ParseLastGrant returns the time of the last grant, given a record's data and modification time.
func ParseLastGrant(data string, mtime time.Time) time.Time {
	if text, ok := strings.CutPrefix(data, restoredPrefix); ok {
		if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
			return time.UnixMilli(millis)
		}
	}
	return mtime
}
