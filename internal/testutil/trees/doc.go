// Package trees holds the tests of Client.WatchTree. It has no code of its own.
package trees
