//go:build !unix

package main

// stopOwnJob does nothing, since this system has no job control.
func stopOwnJob() {}
