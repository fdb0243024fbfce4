package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/rxlock/rxlock/internal/printable"
)

// adviceReplacer rewrites the advice in the library's messages, which names Go APIs, in
// terms of flags. It affects only the wording: classifyError chooses exit codes by type.
var adviceReplacer = strings.NewReplacer(
	"use PathEscape", "choose another name",
	"use the dialect ", "use --dialect ",
	"use no dialect", "leave out --dialect",
	" ("+context.DeadlineExceeded.Error()+")", "",
)

// printMessage prints one line on standard error.
func printMessage(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	// The library's errors already have the prefix.
	message = strings.TrimPrefix(strings.TrimPrefix(message, "rxlock: "), "rxlock ")
	fmt.Fprintln(os.Stderr, "rxlock:", printable.Escape(adviceReplacer.Replace(message)))
}

// printData writes data to standard output: exactly to a pipe or a file, and at a terminal with
// everything but text and line breaks escaped.
func printData(data string) error {
	if isTerminal(os.Stdout) {
		lines := strings.Split(data, "\n")
		for i, line := range lines {
			lines[i] = printable.Escape(line)
		}
		data = strings.Join(lines, "\n")
	}
	_, err := fmt.Print(data)
	return err
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// writeJSON writes value as one line that is safe to show on a terminal.
func writeJSON(w io.Writer, value any) error {
	encoded, err := printable.MarshalJSON(value)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s\n", encoded)
	return err
}

// elideMiddle shortens text to maxRuneCount, which must be at least 3, by replacing its middle
// with "...".
func elideMiddle(text string, maxRuneCount int) string {
	const ellipsis = "..."
	runes := []rune(text)
	if len(runes) <= maxRuneCount {
		return text
	}
	prefixLength := (maxRuneCount - len(ellipsis)) / 2
	suffixLength := maxRuneCount - len(ellipsis) - prefixLength
	return string(runes[:prefixLength]) + ellipsis + string(runes[len(runes)-suffixLength:])
}
