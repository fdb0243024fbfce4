package watcher

// NewChannelObserver returns an observer, and a channel with its latest update. The channel is
// closed with the observer.
func NewChannelObserver[V any](reportsStale bool) (Observer[V], <-chan Update[V]) {
	updates := make(chan Update[V], 1)
	return Observer[V]{
		ReportsStale: reportsStale,
		OnUpdate:     func(update Update[V]) { ReplaceBuffered(updates, update) },
		OnClose:      func() { close(updates) },
	}, updates
}

// ReplaceBuffered sends value on a channel of capacity 1, after discarding any buffered value.
// There must be no other sender.
func ReplaceBuffered[T any](output chan T, value T) {
	discardBuffered(output)
	output <- value
}

// discardBuffered removes a value from the buffer of output, and reports whether there was one.
func discardBuffered[T any](output <-chan T) bool {
	select {
	case <-output:
		return true
	default:
		return false
	}
}

// notify leaves an item in signal, whose capacity is 1.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
