package main

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDevServerListensWhereOtherCommandsConnect(t *testing.T) {
	t.Setenv("RXLOCK_SERVERS", "")
	root := newRootCommand()
	devServer, _, err := root.Find([]string{"dev-server"})
	require.NoError(t, err)
	address, err := parseListenAddress(devServer.Flag("listen").DefValue)
	require.NoError(t, err)
	assert.Equal(t, root.Flag("servers").DefValue, address)
}

func TestParseListenAddress(t *testing.T) {
	for text, expected := range map[string]string{
		"2182": "127.0.0.1:2182", "0": "127.0.0.1:0", ":2182": ":2182", "localhost": "localhost:2181", "localhost:0\r\n": "localhost:0",
		"0.0.0.0": "0.0.0.0:2181", "::1": "[::1]:2181", "[::1]": "[::1]:2181", "[::1]:2182": "[::1]:2182",
	} {
		address, err := parseListenAddress(text)
		require.NoError(t, err, text)
		assert.Equal(t, expected, address, text)
	}
	for _, text := range []string{"", ":", "[]", "65536", "-1", "localhost:", "localhost:http", "tcp://localhost:2181", "a,b", "a/app", "a:1/app", "127.0.0", "::1:2181:"} {
		_, err := parseListenAddress(text)
		assert.ErrorContains(t, err, "--listen", text)
	}
}

func TestDevServerStatus(t *testing.T) {
	for address, expected := range map[string]struct {
		hasWarning bool
		export     string
	}{
		"127.0.0.1:2181": {false, ""},
		"[::1]:2181":     {false, "[::1]:2181"},
		"[::]:2181":      {true, ""},
		"[::]:2182":      {true, "127.0.0.1:2182"},
		"192.0.2.1:2181": {true, "192.0.2.1:2181"},
	} {
		var stdout, stderr strings.Builder
		printDevServerStatus(&stdout, &stderr, netip.MustParseAddrPort(address), defaultServers)
		assert.Equal(t, expected.hasWarning, strings.Contains(stderr.String(), "not a loopback address"), address)
		_, export, _ := strings.Cut(stdout.String(), "export RXLOCK_SERVERS=")
		assert.Equal(t, expected.export, strings.TrimSpace(export), address)
	}
}
