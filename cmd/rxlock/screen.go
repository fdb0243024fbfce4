package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	// The alternate screen, with no cursor and no line wrap. Without the wrap, the terminal clips a
	// line whose characters take two columns.
	enterScreenSequence = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreenSequence = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	clearScreenSequence = "\x1b[2J"
	replaceLineFormat   = "\x1b[%d;1H\x1b[2K%s" // the number of the line, from 1, and its text

	// In raw mode these keys send no signal.
	keyInterrupt = 0x03 // Ctrl-C
	keySuspend   = 0x1a // Ctrl-Z
)

// A screen is the terminal on standard output, in full-screen mode.
type screen struct {
	keys <-chan byte // nil unless standard input is a terminal

	savedState *term.State // of standard input, while that is in raw mode
	drawnLines []string    // one for each line of the window, or nil if it must be cleared
	drawnWidth int
}

// openScreen takes over the terminal. The caller must call restore, unless there is an error.
func openScreen() (*screen, error) {
	s := new(screen)
	if isTerminal(os.Stdin) {
		s.keys = startKeyReader()
	}
	return s, s.enter()
}

// startKeyReader yields the bytes of standard input. A read cannot be interrupted, so its goroutine
// lasts until the process exits.
func startKeyReader() <-chan byte {
	keys := make(chan byte)
	go func() {
		input := bufio.NewReader(os.Stdin)
		for {
			key, err := input.ReadByte()
			if err != nil {
				return
			}
			keys <- key
		}
	}()
	return keys
}

func (s *screen) enter() error {
	if s.keys != nil {
		state, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return fmt.Errorf("cannot put the terminal in raw mode: %w", err)
		}
		s.savedState = state
	}
	s.drawnLines = nil
	_, _ = os.Stdout.WriteString(enterScreenSequence) // the next draw reports an error
	return nil
}

// restore undoes enter. It ignores errors, since the terminal may have hung up.
func (s *screen) restore() {
	_, _ = os.Stdout.WriteString(leaveScreenSequence)
	if s.savedState != nil {
		_ = term.Restore(int(os.Stdin.Fd()), s.savedState)
		s.savedState = nil
	}
}

// suspend stops this process's job, and leaves the terminal restored until that continues.
func (s *screen) suspend() error {
	s.restore()
	stopOwnJob()
	return s.enter()
}

// getSize returns the size of the window, or 80 by 24 if the terminal reports none.
func (*screen) getSize() (width, height int) {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 || height == 0 {
		return 80, 24
	}
	return width, height
}

// draw shows lines, clipped to width and height. It writes only those that have changed.
func (s *screen) draw(lines []string, width, height int) error {
	var output strings.Builder
	if len(s.drawnLines) != height || s.drawnWidth != width {
		output.WriteString(clearScreenSequence)
		s.drawnLines = make([]string, height)
		s.drawnWidth = width
	}
	for i, drawnLine := range s.drawnLines {
		line := ""
		if i < len(lines) {
			line = fmt.Sprintf("%.*s", width, lines[i])
		}
		if line != drawnLine {
			fmt.Fprintf(&output, replaceLineFormat, i+1, line)
			s.drawnLines[i] = line
		}
	}
	_, err := os.Stdout.WriteString(output.String())
	return err
}
