package printable_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/printable"
)

func TestOnlyUnprintableTextIsEscaped(t *testing.T) {
	for _, test := range []struct{ text, escaped, encoded string }{
		{`a "é" \ 鍵`, `a "é" \ 鍵`, `"a \"é\" \\ 鍵"`},
		{"\x1b\n\u009b", `\x1b\n\u009b`, `"\u001b\n\u009b"`},
		{"\u202e\U000e0001", `\u202e\U000e0001`, `"\u202e\udb40\udc01"`},
		{"\xff", `\xff`, `"\ufffd"`},
	} {
		require.Equal(t, test.escaped, printable.Escape(test.text))
		require.Equal(t, test.escaped, printable.Escape(test.escaped))
		encoded, err := printable.MarshalJSON(test.text)
		require.NoError(t, err)
		require.Equal(t, test.encoded, string(encoded))
	}
}
