//go:build unix

package job

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
)

// This file finds and starts a command as execvp(3) does. Package exec differs: it rejects a
// file found through a relative entry of PATH, has no default for PATH, and does not run a
// script that lacks "#!".

const (
	defaultPath  = "/bin:/usr/bin"
	defaultShell = "/bin/sh"
)

// BuildShellArgs returns the arguments that run text in the user's shell.
func BuildShellArgs(text string) []string {
	return []string{cmp.Or(os.Getenv("SHELL"), defaultShell), "-c", text}
}

// CheckExecutable returns a [StartError] if name does not resolve to an executable file. Its
// interpreter is checked only at the start, since the lock's holder may be replacing that.
func CheckExecutable(name string) error {
	if err := searchPath(name, checkPermission); err != nil {
		return &StartError{name, err}
	}
	return nil
}

// An execFunc executes file, in this process or in a child.
type execFunc func(file string, args []string) error

// executeCommand calls execute for the file that args[0] resolves to.
func executeCommand(args []string, execute execFunc) *execError {
	return searchPath(args[0], func(file string) *execError {
		if err := checkProgram(file); err != nil {
			return err
		}
		err := execute(file, args)
		if errors.Is(err, syscall.ENOEXEC) {
			// The shell would start, and fail to parse a binary or another language's script.
			if err := checkNotBinary(file); err != nil {
				return err
			}
			err = execute(defaultShell, slices.Concat([]string{defaultShell, file}, args[1:]))
		}
		if err != nil {
			return explainExecError(file, err)
		}
		return nil
	})
}

// spawnCommand starts a command that inherits this process's environment and file
// descriptors.
func spawnCommand(args []string, sys *syscall.SysProcAttr) (pid int, _ *execError) {
	execErr := executeCommand(args, func(file string, args []string) (err error) {
		pid, err = forkExec(file, args, sys)
		return err
	})
	return pid, execErr
}

func forkExec(file string, args []string, sys *syscall.SysProcAttr) (pid int, err error) {
	return syscall.ForkExec(file, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: sys})
}

// searchPath calls try with each candidate file for name, until one succeeds. It skips a
// file that is missing or not permitted, or whose interpreter is. If it skips all, it returns
// the first error of a file that exists.
func searchPath(name string, try func(file string) *execError) *execError {
	notFound := &execError{Errno: syscall.ENOENT}
	if name == "" {
		return notFound
	}
	if strings.Contains(name, "/") {
		return try(name)
	}
	path, ok := os.LookupEnv("PATH")
	if !ok {
		path = defaultPath
	}
	var firstErr *execError
	for dir := range strings.SplitSeq(path, ":") {
		err := try(cmp.Or(dir, ".") + "/" + name)
		switch {
		case err == nil || err.EndsSearch:
			return err
		case errors.Is(err, fs.ErrPermission), err.Errno == syscall.EISDIR:
			firstErr = cmp.Or(firstErr, err)
		case !slices.Contains(skippedErrnos, err.Errno):
			return err
		case err.Message != "":
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return cmp.Or(firstErr, notFound)
}

// skippedErrnos are the errors for a file that is missing or on an unavailable mount.
var skippedErrnos = []syscall.Errno{syscall.ENOENT, syscall.ENOTDIR, syscall.ESTALE, syscall.ENODEV, syscall.ETIMEDOUT}

// getErrno returns the syscall.Errno in err, or 0 if there is none.
func getErrno(err error) syscall.Errno {
	number, _ := errors.AsType[syscall.Errno](err)
	return number
}

// An execError says why a file cannot be executed. Its fields are exported for package gob.
type execError struct {
	Errno      syscall.Errno
	Message    string // replaces the text of Errno, if that would mislead
	EndsSearch bool   // execvp would choose this file, and try no later one in PATH
}

func newExecError(err error) *execError {
	return &execError{Errno: cmp.Or(getErrno(err), syscall.EINVAL)}
}

func (e *execError) Error() string        { return cmp.Or(e.Message, e.Errno.Error()) }
func (e *execError) Is(target error) bool { return e.Errno.Is(target) }
