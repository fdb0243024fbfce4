// Package digestmd5 computes the client's response in SASL's DIGEST-MD5 (RFC 2831), with no
// security layer.
package digestmd5

import (
	"crypto/md5"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Respond returns the digest-response to challenge, and the response-auth that a server which
// knows password sends next. clientNonce must be random and not reused.
func Respond(challenge []byte, digestURI, user, password, clientNonce string) (response, responseAuth []byte, err error) {
	directives := parseDirectives(string(challenge))
	realm := directives["realm"]
	nonce := directives["nonce"]
	if nonce == "" || directives["algorithm"] != "md5-sess" {
		return nil, nil, errors.New("the server's challenge is not valid DIGEST-MD5: it needs a nonce and algorithm=md5-sess")
	}
	if qop, ok := directives["qop"]; ok && !slices.Contains(strings.Split(strings.ReplaceAll(qop, " ", ""), ","), "auth") {
		return nil, nil, fmt.Errorf("the server requires a security layer: qop is %q, expected \"auth\"", qop)
	}

	credentialsHash := hashJoined(encodeLatin1(user), encodeLatin1(realm), encodeLatin1(password))
	a1Hash := hashJoined(credentialsHash, nonce, clientNonce)
	computeResponseValue := func(method string) string {
		return hashJoined(fmt.Sprintf("%x:%s:00000001:%s:auth:%x", a1Hash, nonce, clientNonce, hashJoined(method, digestURI)))
	}
	response = fmt.Appendf(nil, `charset=utf-8,username=%s,realm=%s,nonce=%s,nc=00000001,cnonce=%s,digest-uri=%s,response=%x,qop=auth`,
		quote(user), quote(realm), quote(nonce), quote(clientNonce), quote(digestURI), computeResponseValue("AUTHENTICATE"))
	return response, fmt.Appendf(nil, "rspauth=%x", computeResponseValue("")), nil
}

var (
	directivePattern  = regexp.MustCompile(`(?s)([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*))`)
	quotedPairPattern = regexp.MustCompile(`(?s)\\(.)`)
	escaper           = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// parseDirectives parses a list such as a=b,c="d". It need not be strict: a misparsed
// challenge only yields a response that the server rejects.
func parseDirectives(list string) map[string]string {
	directives := map[string]string{}
	for _, match := range directivePattern.FindAllStringSubmatch(list, -1) {
		directives[strings.ToLower(match[1])] = quotedPairPattern.ReplaceAllString(match[2], "$1") + match[3]
	}
	return directives
}

func quote(s string) string { return `"` + escaper.Replace(s) + `"` }

func hashJoined(parts ...string) string {
	sum := md5.Sum([]byte(strings.Join(parts, ":")))
	return string(sum[:])
}

// encodeLatin1 returns s in ISO 8859-1 if it is representable, and otherwise unchanged (RFC
// 2831, section 2.1.2.1).
func encodeLatin1(s string) string {
	var latin1 []byte
	for _, r := range s {
		if r > 0xff {
			return s
		}
		latin1 = append(latin1, byte(r))
	}
	return string(latin1)
}
