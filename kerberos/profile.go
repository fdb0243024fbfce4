package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A profile is a parsed krb5.conf: the values of each path of section and tag names, in file
// order. gokrb5's own parser ignores includes, keeps only the last [realms], and fails on
// settings that distributions ship.
type profile map[string][]string

func (p profile) getValues(path ...string) []string { return p[strings.Join(path, " ")] }

// getValue returns the first value at path, which is the effective one for a single-valued
// setting.
func (p profile) getValue(path ...string) string { return cmp.Or(p.getValues(path...)...) }

// lookupRealm returns the realm to which domain_realm maps host or its nearest parent domain,
// if any.
func (p profile) lookupRealm(host string) (realm string) {
	for dot := ""; host != "" && realm == ""; dot = "." {
		realm = cmp.Or(p.getValue("domain_realm", dot+host), p.getValue("domain_realm", host))
		_, host, _ = strings.Cut(host, ".")
	}
	return realm
}

// isDisabled reports whether a Boolean setting of [libdefaults] is present and false.
func (p profile) isDisabled(setting string) bool {
	return slices.Contains([]string{"false", "no", "n", "off", "nil", "0"}, strings.ToLower(p.getValue("libdefaults", setting)))
}

// loadProfile reads a list of files and directories, of which at least one must exist.
func loadProfile(list string) (profile, error) {
	list = cmp.Or(list, os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	merged := profile{}
	var finalPaths []string
	hasFile := false
	for _, name := range filepath.SplitList(list) {
		info, err := os.Stat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		parser := profileParser{settings: profile{}}
		if err == nil && info.IsDir() {
			err = parser.parseDirectory(name, 0)
		} else if name != os.DevNull {
			err = parser.parseFile(name, 0)
		}
		if err != nil {
			return nil, err
		}
		for key, values := range parser.settings {
			if !slices.ContainsFunc(finalPaths, func(path string) bool { return strings.HasPrefix(key+" ", path+" ") }) {
				merged[key] = append(merged[key], values...)
			}
		}
		finalPaths = append(finalPaths, parser.finalPaths...)
		hasFile = true
	}
	if !hasFile {
		return nil, fmt.Errorf("there is no krb5.conf at %s; set KRB5_CONFIG to use another path", list)
	}
	return merged, nil
}

// A profileParser parses one entry of the list of files, with its includes.
type profileParser struct {
	settings profile
	// finalPaths lists the sections that are marked with "*", to which later entries cannot add.
	finalPaths []string
}

var (
	lineBreakPattern = regexp.MustCompile(`\r\n?|\n`)
	includePattern   = regexp.MustCompile(`^include(dir)?\s+([^=\s].*)$`)
	sectionPattern   = regexp.MustCompile(`^\[(.*?)\](\*?)`)
	modulePattern    = regexp.MustCompile(`^module\s+\S+:`)
	// settingPattern captures the tag, its final mark, and a quoted or an unquoted value.
	settingPattern = regexp.MustCompile(`^([^\s=]+?)(\*?)\s*=\s*(?:"((?:[^"\\]|\\.)*)"?.*|(.*?)(?:\s+[#;].*)?)$`)
	// includedNamePattern excludes the backup files of editors and package managers.
	includedNamePattern = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)
)

// parseFile adds the settings of a file. depth is the number of includes that led to it.
func (p *profileParser) parseFile(name string, depth int) error {
	const maxDepth = 8
	if depth > maxDepth {
		return fmt.Errorf("include cycle, or includes nested more than %d levels deep", maxDepth)
	}
	data, err := readRegularFile(name)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return err
	}
	var path []string  // the section, and the open subsections
	var lastTag string // of the last setting, which is a subsection if an opening brace follows
	for i, line := range lineBreakPattern.Split(string(data), -1) {
		line = strings.TrimSpace(line)
		include := includePattern.FindStringSubmatch(line)
		section := sectionPattern.FindStringSubmatch(line)
		setting := settingPattern.FindStringSubmatch(line)
		switch {
		case include != nil && include[1] == "":
			err = p.parseFile(include[2], depth+1)
		case include != nil:
			err = p.parseDirectory(include[2], depth+1)
		case section != nil:
			path = []string{section[1]}
			p.recordFinalMark(section[2], path)
		case path == nil && modulePattern.MatchString(line):
			err = errors.New("the module directive is not supported; set KRB5_CONFIG to a file with the settings")
		case path == nil || line == "" || line[0] == '#' || line[0] == ';':
		case line == "{":
			path = append(path, lastTag)
		case line[0] == '}' && len(path) > 1:
			p.recordFinalMark(line[1:], path)
			path = path[:len(path)-1]
		case setting == nil:
			err = errors.New("expected a [section], or name = value")
		default:
			lastTag = setting[1]
			tagPath := append(slices.Clip(path), lastTag)
			p.recordFinalMark(setting[2], tagPath)
			if unquoted := setting[4]; unquoted == "{" {
				path = tagPath
			} else {
				p.addValue(tagPath, cmp.Or(unescapeText(setting[3]), unquoted))
			}
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", name, i+1, err)
		}
	}
	return nil
}

func (p *profileParser) addValue(path []string, value string) {
	if value != "" {
		key := strings.Join(path, " ")
		p.settings[key] = append(p.settings[key], value)
	}
}

// recordFinalMark records path as final if suffix, the text after its tag, bracket or brace,
// starts with "*".
func (p *profileParser) recordFinalMark(suffix string, path []string) {
	if strings.HasPrefix(suffix, "*") {
		p.finalPaths = append(p.finalPaths, strings.Join(path, " "))
	}
}

func (p *profileParser) parseDirectory(dir string, depth int) error {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if err == nil && !e.IsDir() && includedNamePattern.MatchString(e.Name()) {
			err = p.parseFile(filepath.Join(dir, e.Name()), depth)
		}
	}
	return err
}
