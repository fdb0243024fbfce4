package proxy

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A preciseTimer sleeps with sub-millisecond precision. On Linux the Go runtime rounds an idle wait
// to whole milliseconds, but wakes immediately for a readable file, so preciseTimer reads a
// timerfd. That needs neither busy-waiting nor a thread.
type preciseTimer struct {
	fd   int
	file *os.File // nil until the first sleep
}

// sleep waits for d, which must be positive.
func (t *preciseTimer) sleep(d time.Duration) error {
	if t.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		t.fd = fd
		t.file = os.NewFile(uintptr(fd), "timer")
	}
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}
	if err := unix.TimerfdSettime(t.fd, 0, &spec, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}

func (t *preciseTimer) close() {
	if t.file != nil {
		t.file.Close()
		t.file = nil
	}
}
