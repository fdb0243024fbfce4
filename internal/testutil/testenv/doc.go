// Package testenv is the environment for tests of rxlock's public API: server selection,
// clients, assertions, fault injection and inspection of znodes.
//
// A package that uses it calls [RunMain] from TestMain. Functions named Require or Must
// assert an outcome of the code under test. The others fail the test only if their own
// setup or I/O fails, or if they wait longer than [TestTimeout].
package testenv
