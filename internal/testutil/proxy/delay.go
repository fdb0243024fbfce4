package proxy

import (
	"bytes"
	"io"
	"time"
)

// A delayReader returns each chunk of its source delay after the chunk arrived. Many chunks can be
// in flight, so throughput is not limited. It must be read until EOF.
type delayReader struct {
	delay   time.Duration
	chunks  chan delayedChunk
	timer   preciseTimer
	current []byte // the unread part of the last chunk that was due
}

type delayedChunk struct {
	data    []byte
	dueTime time.Time
}

func newDelayReader(delay time.Duration) *delayReader {
	return &delayReader{delay: delay, chunks: make(chan delayedChunk, 1024)}
}

// readSource queues the chunks of src until reading it fails.
func (d *delayReader) readSource(src io.Reader) {
	defer close(d.chunks)
	readChunks(src, func(data []byte) {
		d.chunks <- delayedChunk{dueTime: time.Now().Add(d.delay), data: bytes.Clone(data)}
	})
}

func (d *delayReader) Read(buf []byte) (int, error) {
	if len(d.current) == 0 {
		next, ok := <-d.chunks
		if !ok {
			d.timer.close()
			return 0, io.EOF
		}
		if wait := time.Until(next.dueTime); wait > 0 {
			if err := d.timer.sleep(wait); err != nil {
				return 0, err
			}
		}
		d.current = next.data
	}
	n := copy(buf, d.current)
	d.current = d.current[n:]
	return n, nil
}
