// Package install has only tests. They follow a new user's steps from outside the checkout: getting
// the module, installing its programs, and compiling the documentation's snippets.
package install
