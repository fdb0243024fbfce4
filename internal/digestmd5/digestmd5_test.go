package digestmd5

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The example of RFC 2831, section 4.
const rfcChallenge = `realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",qop="auth",algorithm=md5-sess,charset=utf-8`

func TestRFC2831Example(t *testing.T) {
	for _, challenge := range []string{
		rfcChallenge,
		`Algorithm = "md5-sess" ,, nonce="OA6MG9tEQGm2h\h", note="nonce=\"x\"", qop="auth-int, auth",realm=elwood.innosoft.com`,
	} {
		response, responseAuth, err := Respond([]byte(challenge), "imap/elwood.innosoft.com", "chris", "secret", "OA6MHXh6VqTrRk")
		require.NoError(t, err)
		assert.Equal(t, "d388dad90d4bbd760a152321f2143af7", parseDirectives(string(response))["response"])
		assert.Equal(t, "rspauth=ea40f60335c427b5527b84dbabcdfffd", string(responseAuth))
	}
}

func TestInvalidChallenges(t *testing.T) {
	for challenge, expectedMessage := range map[string]string{
		`nonce="a"`:                   "not valid DIGEST-MD5",
		`algorithm=md5-sess,nonce="a`: "not valid DIGEST-MD5",
		`algorithm=md5-sess,nonce="a",qop="auth-conf"`: "security layer",
	} {
		_, _, err := Respond([]byte(challenge), "a/b", "user", "password", "n")
		assert.ErrorContains(t, err, expectedMessage, challenge)
	}
}

// No challenge can inject a directive into the response.
func FuzzRespond(f *testing.F) {
	f.Add(rfcChallenge, "chris")
	f.Add(`algorithm=md5-sess,nonce="\",qop=auth-conf,x=\"",realm=\`, `a",b="\`)
	f.Fuzz(func(t *testing.T, challenge, user string) {
		response, _, err := Respond([]byte(challenge), "a/b", user, "password", "n")
		if err != nil {
			return
		}
		challengeDirectives := parseDirectives(challenge)
		responseDirectives := parseDirectives(string(response))
		assert.Len(t, responseDirectives, 9)
		for name, expected := range map[string]string{"username": user, "nonce": challengeDirectives["nonce"], "realm": challengeDirectives["realm"], "qop": "auth", "cnonce": "n"} {
			assert.Equal(t, expected, responseDirectives[name], name)
		}
	})
}
