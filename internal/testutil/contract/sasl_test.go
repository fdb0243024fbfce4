package contract_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

func TestInvalidSASLIsRejected(t *testing.T) {
	for i, m := range []rxlock.SASL{
		nil, rxlock.SASLDigest("", "hunter2"), rxlock.SASLDigest("app", ""),
		rxlock.SASLDigest("app", "hunter2\xff"), rxlock.SASLDigest("app", strings.Repeat("hunter2", 200)),
	} {
		_, err := rxlock.New("127.0.0.1:1", rxlock.WithSASL(m))
		require.ErrorIs(t, err, rxlock.ErrInvalidArgument, i)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEmbeddedServerRejectsSASLAndThePasswordIsRedacted(t *testing.T) {
	server := zktest.Start(t)
	m := rxlock.SASLDigest("app", "hunter2")
	client, err := rxlock.New(server.Addr(), rxlock.WithDialer(server.Dial), rxlock.WithSASL(m), rxlock.WithLogger(nil))
	require.NoError(t, err)
	err = client.Ready(t.Context())
	require.NoError(t, client.Close())
	require.ErrorIs(t, err, rxlock.ErrPermission)
	assert.ErrorContains(t, err, "not set up for SASL")
	for _, verb := range []string{"%v", "%+v", "%#v", "%s"} {
		assert.NotContains(t, fmt.Sprintf(verb, []any{m, struct{ m rxlock.SASL }{m}, err})+fmt.Sprintf(verb, client), "hunter2")
	}
}
