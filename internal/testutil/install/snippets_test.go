package install

import (
	"fmt"
	"go/ast"
	"go/doc/comment"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// A snippet is a block of Go in the documentation: a whole program, or statements.
type snippet struct {
	page string
	line int
	code string
}

// snippetTemplate declares the variables that a snippet may use. Its line directive makes the
// compiler's errors refer to the page.
const snippetTemplate = `
func _(ctx context.Context, client *rxlock.Client, lock *rxlock.Lock, db *sql.DB, t *testing.T,
	work func(context.Context, *rxlock.Hold) error) (err error) {
	{
//line %s:%d
%s
	}
	return nil
}
`

// implicitImports are the packages that a snippet may use without importing them.
var implicitImports = []string{
	"bufio", "bytes", "cmp", "context", "crypto/tls", "crypto/x509", "database/sql", "encoding/json", "errors",
	"fmt", "io", "iter", "log", "log/slog", "maps", "net", "net/http", "os", "os/signal", "slices", "strconv",
	"strings", "sync", "sync/atomic", "syscall", "testing", "testing/synctest", "time",
	"github.com/prometheus/client_golang/prometheus", "github.com/prometheus/client_golang/prometheus/promhttp",
	"github.com/reactivex/rxgo/v2", release.Path, release.Path + "/zktest", release.Path + "/rxprom",
	"go.opentelemetry.io/otel", "go.opentelemetry.io/otel/trace", release.Path + "/rxotel",
	"github.com/go-co-op/gocron/v2", release.Path + "/rxcron", release.Path + "/kerberos", release.Path + "/rxdebug",
}

var goBlockPattern = regexp.MustCompile("(?ms)^ *```go *\r?\n(.*?)^ *```")

func findSnippets(t *testing.T, page string) (snippets []snippet) {
	page, err := filepath.Abs(page)
	require.NoError(t, err)
	text := string(mustReadFile(t, page))
	for _, offsets := range goBlockPattern.FindAllStringSubmatchIndex(text, -1) {
		snippets = append(snippets, snippet{page, 1 + strings.Count(text[:offsets[2]], "\n"), text[offsets[2]:offsets[3]]})
	}
	return snippets
}

// findDocExamples returns the code blocks of a source file's package comment.
func findDocExamples(t *testing.T, source string) (snippets []snippet) {
	fileSet := token.NewFileSet()
	file, err := parser.ParseFile(fileSet, source, nil, parser.ParseComments|parser.PackageClauseOnly)
	require.NoError(t, err)
	text := file.Doc.Text()
	for _, block := range new(comment.Parser).Parse(text).Content {
		if code, ok := block.(*comment.Code); ok {
			firstLine, _, _ := strings.Cut(code.Text, "\n")
			before, _, _ := strings.Cut(text, "\t"+firstLine)
			snippets = append(snippets, snippet{source, fileSet.Position(file.Doc.Pos()).Line + strings.Count(before, "\n"), code.Text})
		}
	}
	require.NotEmpty(t, snippets, "%s has no example", source)
	return snippets
}

// findReadmeProgram returns the first snippet of the README.
func findReadmeProgram(t *testing.T) snippet {
	snippets := findSnippets(t, filepath.Join(checkoutDirectory, "README.md"))
	require.NotEmpty(t, snippets, "the README has no Go block")
	return snippets[0]
}

// formatSourceFile wraps the statements of s in a source file that imports the packages that they use.
func (s snippet) formatSourceFile(t *testing.T) []byte {
	const clause = "package manual\n"
	body := fmt.Sprintf(snippetTemplate, s.page, s.line, s.code)
	parsed, err := parser.ParseFile(token.NewFileSet(), s.page, clause+body, 0)
	require.NoError(t, err)

	imports := map[string]bool{}
	for node := range ast.Preorder(parsed) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		for _, pkg := range implicitImports {
			if types.ExprString(selector.X) == path.Base(strings.TrimSuffix(pkg, "/v2")) {
				imports[fmt.Sprintf("import %q\n", pkg)] = true
			}
		}
	}
	return []byte(clause + strings.Join(slices.Sorted(maps.Keys(imports)), "") + body)
}

func TestSnippetsCompile(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs(checkoutDirectory)
	require.NoError(t, err)
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	program := findReadmeProgram(t)
	dir := t.TempDir()
	var allSnippets []snippet
	for _, page := range append(pages, program.page) {
		allSnippets = append(allSnippets, findSnippets(t, page)...)
	}
	allSnippets = slices.DeleteFunc(allSnippets, func(s snippet) bool { return s == program }) // the installation tests run that one
	require.NotEmpty(t, allSnippets)
	allSnippets = slices.Concat(allSnippets, findDocExamples(t, filepath.Join(root, "rxotel", "tracing.go")), findDocExamples(t, filepath.Join(root, "rxcron", "doc.go")))

	var files []string
	for i, s := range allSnippets {
		files = append(files, filepath.Join(dir, fmt.Sprintf("snippet%d.go", i)))
		mustWriteFile(t, files[i], s.formatSourceFile(t))
	}
	// In a workspace of all the adapters, one snippet may use several of them.
	env := []string{"GOWORK=" + filepath.Join(dir, "go.work")}
	mustRun(t, dir, env, "go", "work", "init", filepath.Join(root, "rxprom"), filepath.Join(root, "rxotel"), filepath.Join(root, "rxcron"))
	mustRun(t, dir, env, "go", slices.Concat([]string{"build", "-gcflags=-e"}, child.BuildFlags(), files)...)
}
