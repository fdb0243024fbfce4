//go:build unix

package main

import "fmt"

// A fencedCounter is the resource that one lock guards. Writers read it and write back the
// incremented value. It checks tokens on reads too: otherwise a stale writer could write between
// the read and the write of its successor.
type fencedCounter struct {
	highestToken int64 // the highest token seen
	value        int64
}

func (c *fencedCounter) read(token int64) StoreResponse {
	if token < c.highestToken {
		return StoreResponse{IsRejected: true}
	}
	c.highestToken = token
	return StoreResponse{Value: c.value}
}

// write returns an error if it would overwrite another writer's update.
func (c *fencedCounter) write(token, value int64) (StoreResponse, error) {
	response := c.read(token)
	if response.IsRejected {
		return StoreResponse{IsRejected: true}, nil
	}
	if value != c.value+1 {
		return StoreResponse{}, fmt.Errorf("lost update: token %d writes %d over %d", token, value, c.value)
	}
	c.value = value
	return StoreResponse{Value: value}, nil
}
