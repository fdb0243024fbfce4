package conventions

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlockPattern   = regexp.MustCompile("(?s)```.*?```")
	localLinkPattern   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	headingPattern     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuationPattern = regexp.MustCompile(`[^\w -]`)
)

func mustReadProse(t *testing.T, page string) string {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	return codeBlockPattern.ReplaceAllString(string(text), "")
}

func listAnchors(t *testing.T, page string) (anchors []string) {
	for _, heading := range headingPattern.FindAllStringSubmatch(mustReadProse(t, page), -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuationPattern.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestLinksInTheDocsResolve(t *testing.T) {
	pages, err := filepath.Glob("../../../docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range append(pages, "../../../README.md", "../../../CHANGELOG.md") {
		for _, link := range localLinkPattern.FindAllStringSubmatch(mustReadProse(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			require.NoError(t, err, page)
			if anchor := link[2]; anchor != "" {
				assert.Contains(t, listAnchors(t, target), anchor, "%s links to %s", page, target)
			}
		}
	}
}
