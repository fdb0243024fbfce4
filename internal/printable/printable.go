// Package printable escapes what a terminal or a browser might interpret instead of displaying:
// control codes, bidirectional controls and invalid UTF-8.
package printable

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

func isPrintable(r rune) bool { return r != utf8.RuneError && unicode.IsGraphic(r) }

// Escape replaces what is not printable in text with Go escapes. It is idempotent.
func Escape(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if !isPrintable(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

// MarshalJSON is [json.Marshal] with only printable output. That function leaves C1 and
// bidirectional controls unescaped, and replaces each invalid UTF-8 byte with an unescaped U+FFFD.
func MarshalJSON(value any) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if isPrintable(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out, nil
}
