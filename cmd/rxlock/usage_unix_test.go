//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// goIdentifierPattern matches a Go identifier in an error message.
const goIdentifierPattern = `\b(strconv|rxlock|tls|x509|asn1|pem|exec)\.[A-Z]|\b(Parse|With|Path)[A-Z]`

func TestBadUsage(t *testing.T) {
	env := newTestEnv(t)
	env.writeFile("two-lines", "user:secret\nuser:secret\n", 0o600)
	env.writeFile("no-user", "secret\n", 0o600)
	for args, cause := range map[string]string{
		"frob":                                       "unknown command",
		"run":                                        "expected PATH",
		"run /x":                                     "expected COMMAND",
		"run /x --":                                  "expected COMMAND",
		"run x true":                                 "slash",
		"run / true":                                 `"/"`,
		"run /a//b true":                             "/a//b",
		"run --frob /x true":                         "unknown flag",
		"run /x -c echo hi":                          "exactly one argument",
		"run /x -c":                                  "needs an argument",
		"run --ver /x true":                          "unknown flag",
		"run -u /x true":                             "rxlock revoke",
		"run --unlock 9":                             "rxlock revoke",
		"run -n 9":                                   "no file descriptor can carry it",
		"run --fd 9 true":                            "no file descriptor can carry it",
		"run --fcntl /x true":                        "there is no file",
		"run --start 1 /x true":                      "no byte ranges",
		"run --length 1 /x true":                     "no byte ranges",
		"run -k 0 /x true":                           "above 0",
		"run -x --permits 2 /x true":                 "choose one",
		"run /a/lock-0000000001 true":                "choose another name",
		"run -w soon /x true":                        "seconds such as 0.3",
		"run -w -1 /x true":                          "seconds such as 0.3",
		"run -E 256 /x true":                         "0 to 255",
		"run --weight 2 /x true":                     "needs --permits",
		"run --permits 2 --weight 3 /x true":         "from 1 to the 2",
		"run --permits 0 /x true":                    "at least 1",
		"run -s --permits 2 /x true":                 "choose one",
		"run --dialect curator /x true":              "CuratorReadWrite, CuratorLatch, CuratorSemaphore or Kazoo",
		"run --dialect= /x true":                     "CuratorReadWrite, CuratorLatch, CuratorSemaphore or Kazoo",
		"run --max-hold 0 /x true":                   "above 0",
		"run --min-interval 0 /x true":               "above 0",
		"run --min-interval daily /x true":           "seconds such as 0.3",
		"run --data= /x true":                        "empty",
		"run --data \xff /x true":                    "UTF-8",
		"run --data __REVOKE__ /x true":              "data",
		"leader":                                     "expected one PATH",
		"break --node= /x":                           "empty",
		"ls":                                         "expected one PATH",
		"ls /":                                       "add -r",
		"watch /a /b":                                "expected one PATH",
		"revoke /\x1b[2J":                            `\x1b`,
		"ls /x --servers=127.0.0.1:x":                "the port must be a number",
		"ls /x --session-timeout 0":                  "above 0",
		"ls /x --session-timeout 30000":              "milliseconds",
		"ls /x --auth-file missing":                  "no such file",
		"ls /x --auth-file two-lines":                "one line",
		"ls /x --auth-file no-user":                  "user:password",
		"run --acl world:anyone /x true":             "scheme:id:permissions",
		"run --acl= /x true":                         "scheme:id:permissions",
		"run --acl auth::r,world:anyone:rx /x true":  "entry 2: it must end in permissions",
		"run --acl world:all:r /x true":              "anyone",
		"run --acl digest:user:secret:cdrwa /x true": "not the password",
		"run --acl digest:user:secret /x true":       "permissions",
		"ls /x --tls-ca no-user":                     "no PEM certificate",
		"ls /x --tls-cert no-user":                   "PEM",
		"ls /x --tls-key no-user":                    "needs --tls-cert",
	} {
		p := env.startRxlock(strings.Fields(args)...).requireExit(exitUsage)
		assert.Empty(t, p.stdout.String(), args)
		assert.Contains(t, p.stderr.String(), cause, args)
		assert.NotContains(t, p.stderr.String(), "secret", args)
		assert.NotRegexp(t, goIdentifierPattern, p.stderr.String(), args)
	}
}

func TestHelpAndCompletion(t *testing.T) {
	env := newTestEnv(t)
	for _, args := range []string{"--help", "run -h", "ls -h", "watch -h", "help revoke", "leader -h", "break -h", "run /x --help false"} {
		help := env.startRxlock(strings.Fields(args)...).requireExit(0).stdout.String()
		assert.Contains(t, help, "Examples:", args)
	}
	env.startRxlock("completion", "bash").requireExit(0).requireOutput("__start_rxlock")
	env.startRxlock("__complete", "run", "--perm").requireExit(0).requireOutput("--permits")
	env.startRxlock("__complete", "run", "--dialect", "").requireExit(0).requireOutput("CuratorLatch")
}

func TestVersion(t *testing.T) {
	env := newTestEnv(t)
	for _, args := range []string{"--version", "-v", "-V", "run --version", "run -V", "run /x -V"} {
		env.startRxlock(strings.Fields(args)...).requireExit(0).requireOutput(`^rxlock version \S+\n$`)
	}
}
