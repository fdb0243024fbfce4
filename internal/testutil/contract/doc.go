// Package contract tests, through the public API, the lock behaviors that belong to no
// single source file of the root package. Each file covers one behavior.
package contract
