package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWriteJSONEscapesControlCodesAndInvalidUTF8(t *testing.T) {
	for input, expected := range map[string]string{
		"\xff\x9b":         `"\ufffd\ufffd"`,
		"\x1b\u009b\u202e": `"\u001b\u009b\u202e"`,
		"\U000e0001":       `"\udb40\udc01"`,
		"naïve 日本語":        `"naïve 日本語"`,
	} {
		var output strings.Builder
		require.NoError(t, writeJSON(&output, input))
		assert.Equal(t, expected+"\n", output.String(), "input %+q", input)
	}
}
