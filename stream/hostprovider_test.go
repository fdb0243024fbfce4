package stream

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHostProviderRefreshesAndRotatesAddresses(t *testing.T) {
	hosts := newHostProvider([]string{"127.0.0.1:1"}, true)
	hosts.addresses["127.0.0.1:1"] = []string{"127.0.0.9:1"}
	addresses, err := hosts.resolveName(t.Context(), "127.0.0.1:1")
	require.NoError(t, err)
	require.Equal(t, []string{"127.0.0.1:1"}, addresses, "an address that the name no longer resolves to is dropped")

	names := []string{"a", "b", "c"}
	require.Equal(t, []string{"a", "b", "c", "a"}, []string{rotate(names), rotate(names), rotate(names), rotate(names)})
}
