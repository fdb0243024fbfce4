package testenv

import "os"

// IsFullSize reports whether RXLOCK_FULL_SIZE is 1.
func IsFullSize() bool { return os.Getenv("RXLOCK_FULL_SIZE") == "1" }

// ChooseSize returns full if [IsFullSize], and otherwise small, which must be cheap under the race detector.
func ChooseSize(small, full int) int {
	if IsFullSize() {
		return full
	}
	return small
}
