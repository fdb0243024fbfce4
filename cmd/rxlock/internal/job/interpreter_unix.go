//go:build unix

package job

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
)

// This file finds out why a program cannot be executed. The kernel returns the same errno for a
// file as for its interpreter.

const (
	// headerSize is how much of a file Linux reads to find its interpreter.
	headerSize = 256
	// maxInterpreterDepth bounds a chain of interpreters that are scripts, which may be a cycle.
	maxInterpreterDepth = 5
)

var (
	// shebangPattern captures the interpreter and its argument. As in the kernel, a carriage
	// return is part of a word.
	shebangPattern = regexp.MustCompile(`^#![ \t]*([^ \t\n\x00]+)[ \t]*([^\n\x00]*?)[ \t]*\n`)
	// envProgramPattern captures the program in an argument of env(1), and any text after it. It
	// does not match if an option, an assignment to PATH or quoting may change which program that is.
	envProgramPattern = regexp.MustCompile(`^(?:-S[ \t]*(?:\w+=[\w./:,+-]*[ \t]+)*([\w/][\w./+-]*)(?:\s|$)|([\w/][\w./+-]*\r?)([ \t][^=]*)?$)`)
)

// readHeader returns the start of file, or "" if that is not a readable regular file.
func readHeader(file string) string {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	reader, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer reader.Close()
	header, _ := io.ReadAll(io.LimitReader(reader, headerSize)) // the kernel reports a read error
	return string(header)
}

// readShebang returns the words after "#!" in file, or empty strings.
func readShebang(file string) (interpreter, argument string) {
	header := readHeader(file)
	if len(header) < headerSize {
		header += "\n"
	}
	if match := shebangPattern.FindStringSubmatch(header); match != nil {
		return match[1], match[2]
	}
	return "", ""
}

// checkProgram returns an error if file or its interpreter is missing or not executable. It
// also checks the program of "#!/usr/bin/env", whose failure would look like the job's own.
func checkProgram(file string) *execError {
	if err := checkPermission(file); err != nil {
		return err
	}
	for range maxInterpreterDepth {
		interpreter, argument := readShebang(file)
		if interpreter == "" {
			break
		}
		if err := checkPermission(interpreter); err != nil {
			return newInterpreterError(interpreter, err)
		}
		if interpreter == "/usr/bin/env" || interpreter == "/bin/env" {
			return checkEnvProgram(argument)
		}
		file = interpreter
	}
	return nil
}

// checkPermission returns an error if file is missing or not executable. It does not search PATH.
func checkPermission(file string) *execError {
	if !strings.Contains(file, "/") {
		file = "./" + file
	}
	if _, err := exec.LookPath(file); err != nil {
		return newExecError(err)
	}
	return nil
}

// checkEnvProgram returns an error if env(1) would not find the program in argument.
func checkEnvProgram(argument string) *execError {
	match := envProgramPattern.FindStringSubmatch(argument)
	if match == nil || strings.Contains(argument, "PATH=") || os.Getenv("PATH") == "" { // the default of PATH depends on the C library
		return nil
	}
	program := match[1] + match[2]
	if runtime.GOOS == "linux" { // it passes the rest of the line as one word
		program += match[3]
	}
	err := searchPath(program, checkPermission)
	if err == nil {
		return nil
	}
	if err.Errno == syscall.ENOENT && !strings.Contains(program, "/") {
		err.Message = "not found in $PATH"
	}
	err = newInterpreterError(program, err)
	err.EndsSearch = true
	return err
}

func newInterpreterError(interpreter string, cause *execError) *execError {
	message := fmt.Sprintf("its interpreter %q: %v", interpreter, cause)
	if strings.HasSuffix(interpreter, "\r") {
		message += "; the script has CRLF line endings, convert them to LF"
	}
	return &execError{Errno: cause.Errno, Message: message}
}

// findFinalInterpreter returns the last of the chain of interpreters of file, or file if it has none.
func findFinalInterpreter(file string) string {
	for range maxInterpreterDepth {
		interpreter, _ := readShebang(file)
		if interpreter == "" {
			break
		}
		file = interpreter
	}
	return file
}

// checkNotBinary returns an error if file or its interpreter is a binary, given that the kernel
// has rejected the format. Like a shell, it recognizes one by a NUL in the first line.
func checkNotBinary(file string) *execError {
	firstLine, _, _ := strings.Cut(readHeader(findFinalInterpreter(file)), "\n")
	if !strings.Contains(firstLine, "\x00") {
		return nil
	}
	return explainExecError(file, syscall.ENOEXEC)
}

// explainExecError describes the error of executing file, which has passed checkProgram.
func explainExecError(file string, cause error) *execError {
	err := newExecError(cause)
	program := findFinalInterpreter(file)
	switch err.Errno {
	case syscall.E2BIG:
		err.Message = "its arguments and environment exceed the system's size limit"
		return err
	case syscall.ETXTBSY:
		err.Message = "text file busy: a process has it open for writing"
		if program != file {
			err.Message = fmt.Sprintf("text file busy: a process has it or its interpreter %q open for writing", program)
		}
		return err
	case syscall.ENOEXEC:
		err.Message = "exec format error: it is a binary for another architecture or system, or is damaged"
	case syscall.ENOENT:
		loader := readLoaderPath(program)
		if loader == "" {
			return err
		}
		err.Message = fmt.Sprintf("its dynamic loader %q: %v", loader, err.Errno)
	default:
		return err
	}
	if program != file {
		return newInterpreterError(program, err)
	}
	return err
}

// readLoaderPath returns the dynamic loader that an ELF file names, or "".
func readLoaderPath(file string) string {
	binary, err := elf.Open(file)
	if err != nil {
		return ""
	}
	defer binary.Close()
	for _, segment := range binary.Progs {
		if segment.Type == elf.PT_INTERP {
			path, _ := io.ReadAll(io.LimitReader(segment.Open(), headerSize)) // it is only for a message
			return strings.TrimRight(string(path), "\x00")
		}
	}
	return ""
}
