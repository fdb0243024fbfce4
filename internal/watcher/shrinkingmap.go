package watcher

import "maps"

// A shrinkingMap is a map by path that frees memory as entries are removed, which a built-in map
// does not. The zero value is empty.
type shrinkingMap[V any] struct {
	entries    map[string]V // only set and remove may modify it
	peakLength int          // of entries, since it was allocated
}

func (m *shrinkingMap[V]) set(path string, value V) {
	if m.entries == nil {
		m.entries = map[string]V{}
	}
	m.entries[path] = value
	m.peakLength = max(m.peakLength, len(m.entries))
}

func (m *shrinkingMap[V]) remove(path string) {
	const minPeakLength = 64
	delete(m.entries, path)
	if m.peakLength >= minPeakLength && len(m.entries) < m.peakLength/4 {
		m.entries = maps.Collect(maps.All(m.entries)) // maps.Clone would keep the capacity
		m.peakLength = len(m.entries)
	}
}
