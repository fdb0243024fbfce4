package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// assertMatchesFlock runs line in a shell twice: with $TOOL and $LOCK set to flock(1) and a
// file, and then to rxlock and env.path. It asserts that the results are equal, and returns
// the output, which ends with the exit code.
func (env *testEnv) assertMatchesFlock(line string) string {
	env.Helper()
	run := func(tool string) (stdout string, hasStderr bool) {
		p := env.newProcess("sh", "-c", tool+"; "+line+"; echo code=$?").start().requireExit(0)
		stdout = strings.NewReplacer("rxlock:", "TOOL:", "flock:", "TOOL:").Replace(p.stdout.String())
		return regexp.MustCompile(`\d+\.\d{6}`).ReplaceAllString(stdout, "N"), p.stderr.String() != ""
	}
	expected, flockHasStderr := run(`TOOL=$(command -v flock) LOCK=file`)
	actual, hasStderr := run(`TOOL="` + binaryPath + ` run"`)
	assert.Equal(env, expected, actual, line)
	assert.Equal(env, flockHasStderr, hasStderr, "standard error of %s", line)
	return actual
}

func TestFlagsMatchFlock(t *testing.T) {
	env := newTestEnv(t)
	env.newProcess("flock", "-s", "-F", "file", "sh", "-c", "echo in; exec sleep 600").start().requireOutput("in")
	env.mustAcquire(env.client.ReadLock(env.path))
	for flags, expected := range map[string]string{
		"-s": "ran\ncode=0", "--shared": "ran\ncode=0", "--sh": "ran\ncode=0", "-x -s": "ran\ncode=0",
		"-sF": "ran\ncode=0", "-s --no-fork": "ran\ncode=0", "-so": "ran\ncode=0", "-s --close": "ran\ncode=0",
		"-n": "code=1", "--nb": "code=1", "--nonblock": "code=1", "--nonblocking": "code=1", "--non": "code=1",
		"-xn": "code=1", "-sen": "code=1", "-s -x -n": "code=1", "-s --exclusive -n": "code=1", "-sn --e": "code=1",
		"-w 0": "code=1", "-w.01": "code=1", "--wait 1e-2": "code=1", "--timeout 0.01": "code=1", "--time=0": "code=1",
		"-n -w 600": "code=1", "-w 600 -n": "code=1",
		"-nE0": "code=0", "-n -E 010": "code=10", "-n --conflict-exit-code 123": "code=123", "-n --conflict=7": "code=7",
		"-n -E 256": "code=64", "-w soon": "code=64", "--no": "code=64",
		"-n --verbose": "code=1",
	} {
		assert.Equal(t, expected+"\n", env.assertMatchesFlock("$TOOL "+flags+" $LOCK echo ran"), flags)
	}
	assert.Equal(t, "TOOL: getting lock took N seconds\nTOOL: executing true\ncode=0\n", env.assertMatchesFlock("$TOOL -s --verbose $LOCK true"))
}

func TestCommandsRunAsUnderFlock(t *testing.T) {
	env := newTestEnv(t)
	for _, dir := range []string{"bin", "forbidden", "broken", "directory", "directory/hello"} {
		require.NoError(t, os.Mkdir(env.dir+"/"+dir, 0o755))
	}
	env.writeFile("bin/hello", "#!/bin/sh\necho hello $1", 0o755)
	env.writeFile("forbidden/hello", "#!/bin/sh\necho forbidden", 0o644)
	env.writeFile("broken/hello", "#!/no/such/shell\n", 0o755)
	env.writeFile("bare", "echo bare $1", 0o755)
	for line, expected := range map[string]string{
		`$TOOL $LOCK -c 'echo a; exit 3'`:                                 "a\ncode=3",
		`SHELL= $TOOL $LOCK --command 'echo $0'`:                          "/bin/sh\ncode=0",
		`SHELL=bash $TOOL -n $LOCK -c 'echo $0'`:                          "bash\ncode=0",
		`$TOOL $LOCK -c echo a`:                                           "code=64",
		`$TOOL $LOCK sh -c 'echo $0'`:                                     "sh\ncode=0",
		`$TOOL $LOCK printf '%s\n' "$(printf '\377')"`:                    "\xff\ncode=0",
		`PATH=./bin:$PATH $TOOL $LOCK hello you`:                          "hello you\ncode=0",
		`PATH=none:bare:forbidden:directory:broken:bin $TOOL $LOCK hello`: "hello\ncode=0",
		`PATH=/none: $TOOL $LOCK bare script`:                             "bare script\ncode=0",
		`PATH= $TOOL $LOCK bare`:                                          "bare\ncode=0",
		`$TOOL $LOCK ./bare`:                                              "bare\ncode=0",
		`unset PATH; $TOOL $LOCK echo found`:                              "found\ncode=0",
	} {
		assert.Equal(t, expected+"\n", env.assertMatchesFlock(line), line)
	}
}

func TestCloseReleasesTheLockWhenTheCommandExits(t *testing.T) {
	env := newTestEnv(t)
	out := env.assertMatchesFlock(`pid=$($TOOL -o $LOCK sh -c 'sleep 60 >&- 2>&- & echo $!')
		$TOOL -n $LOCK echo free; kill $pid`)
	assert.Equal(t, "free\ncode=0\n", out)
}
