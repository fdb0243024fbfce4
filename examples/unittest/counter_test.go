package unittest

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/zktest"
)

func TestAllocateNumberSkipsNoneAfterFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := zktest.Start(t)
		client := mustConnect(t, srv, "billing")
		requireNumber := func(expected int) {
			t.Helper()
			number, err := AllocateNumber(t.Context(), client)
			require.NoError(t, err)
			require.Equal(t, expected, number)
		}

		srv.DropReply("billing", counterPath) // the next Commit is applied, but gets ErrOutcomeUnknown
		requireNumber(1)
		requireNumber(2)
		srv.Restart()
		requireNumber(3)
	})
}
