package kerberos

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/types"
)

// A principal is a name, such as "app/db1", in a realm. The name is escaped as klist prints
// it, so equal principals compare equal. gokrb5's own parser and formatter have no escapes.
type principal struct{ name, realm string }

var (
	escaper = strings.NewReplacer(`\`, `\\`, "/", `\/`, "@", `\@`, "\n", `\n`, "\t", `\t`, "\b", `\b`, "\x00", `\0`)
	// controlCharacters maps the escape sequences that do not stand for their second character.
	controlCharacters     = map[string]string{`\n`: "\n", `\t`: "\t", `\b`: "\b", `\0`: "\x00"}
	escapeSequencePattern = regexp.MustCompile(`(?s)\\.`)
)

func newPrincipal(components []string, realm string) principal {
	escaped := make([]string, len(components))
	for i, component := range components {
		escaped[i] = escaper.Replace(component)
	}
	return principal{strings.Join(escaped, "/"), realm}
}

// parsePrincipal parses MIT's syntax, and also "user@domain@REALM", as kinit -E does. The name
// or the realm of the result is empty if text omits it.
func parsePrincipal(text string) (principal, error) {
	parts := splitUnescaped(text, '@')
	hasTrailingBackslash := strings.HasSuffix(escapeSequencePattern.ReplaceAllString(text, ""), `\`)
	if len(parts) > 3 || hasTrailingBackslash {
		return principal{}, fmt.Errorf(`malformed principal %s; expected name[/instance][@REALM], with \ before a literal @, / or \`, text)
	}
	if len(parts) == 3 {
		return newPrincipal([]string{unescapeText(parts[0] + "@" + parts[1])}, unescapeText(parts[2])), nil
	}
	realm := ""
	if len(parts) == 2 {
		realm = unescapeText(parts[1])
	}
	return newPrincipal(splitComponents(parts[0]), realm), nil
}

// splitUnescaped splits text at each separator that no backslash escapes.
func splitUnescaped(text string, separator byte) (parts []string) {
	start := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case separator:
			parts = append(parts, text[start:i])
			start = i + 1
		}
	}
	return append(parts, text[start:])
}

func unescapeText(text string) string {
	return escapeSequencePattern.ReplaceAllStringFunc(text, func(sequence string) string {
		if character, ok := controlCharacters[sequence]; ok {
			return character
		}
		return sequence[1:]
	})
}

// splitComponents returns the unescaped components of name.
func splitComponents(name string) []string {
	components := splitUnescaped(name, '/')
	for i, component := range components {
		components[i] = unescapeText(component)
	}
	return components
}

func (p principal) String() string { return p.name + "@" + escaper.Replace(p.realm) }

// isEnterprise reports whether the name has the form user@domain (RFC 6806, section 5).
func (p principal) isEnterprise() bool {
	components := splitComponents(p.name)
	return len(components) == 1 && strings.Contains(components[0], "@")
}

func (p principal) toPrincipalName() types.PrincipalName {
	name := types.PrincipalName{NameType: nametype.KRB_NT_PRINCIPAL, NameString: splitComponents(p.name)}
	if p.isEnterprise() {
		name.NameType = nametype.KRB_NT_ENTERPRISE
	}
	return name
}

// getHost returns the second component, or "" if there is none.
func (p principal) getHost() string {
	components := splitComponents(p.name)
	if len(components) < 2 {
		return ""
	}
	return components[1]
}

// hasHostPlaceholder reports whether the host is Hadoop's _HOST.
func (p principal) hasHostPlaceholder() bool { return strings.EqualFold(p.getHost(), "_HOST") }

// withHost returns p with host, in lower case, as its second component.
func (p principal) withHost(host string) principal {
	components := splitComponents(p.name)
	return newPrincipal(slices.Replace(components, 1, min(2, len(components)), normalizeHost(host)), p.realm)
}

func normalizeHost(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// matches reports whether p equals pattern, in which an empty name or realm matches any.
func (p principal) matches(pattern principal) bool {
	return (pattern.name == "" || p.name == pattern.name) && (pattern.realm == "" || p.realm == pattern.realm)
}

// expandLocalHost replaces _HOST in pattern with the name of this host. The domain of an
// unqualified name comes from candidates, so that the client's identity does not depend on DNS.
func expandLocalHost(pattern principal, candidates []principal) (principal, error) {
	if !pattern.hasHostPlaceholder() {
		return pattern, nil
	}
	hostname, err := os.Hostname()
	if err != nil {
		return principal{}, fmt.Errorf("cannot expand _HOST in %s: %w", pattern, err)
	}
	var qualified []principal
	for _, p := range candidates {
		isThisHost := strings.HasPrefix(p.getHost(), normalizeHost(hostname)+".")
		if isThisHost && p.matches(pattern.withHost(p.getHost())) && !slices.Contains(qualified, p) {
			qualified = append(qualified, p)
		}
	}
	switch len(qualified) {
	case 0:
		return pattern.withHost(hostname), nil
	case 1:
		return qualified[0], nil
	}
	return principal{}, fmt.Errorf("%s matches each of %v; specify one", pattern, qualified)
}
