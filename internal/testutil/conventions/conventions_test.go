// Package conventions checks the rules of docs/architecture.md that neither the compiler nor
// the linter enforces.
package conventions

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const modulePath = "github.com/rxlock/rxlock"

// layers lists packages from the top. Each includes the packages below its directory, and may
// import only those of later layers.
var layers = []string{".", "internal/shardgroup", "internal/watcher", "internal/deadlock", "internal/engine", "lockflow", "internal/contender", "stream"}

type sourceFile struct {
	name   string // relative to the checkout
	syntax *ast.File
}

func mustParseProductFiles(t *testing.T) (*token.FileSet, []sourceFile) {
	checkout := os.DirFS("../../..")
	fileSet := token.NewFileSet()
	var files []sourceFile
	require.NoError(t, fs.WalkDir(checkout, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "internal/testutil/") {
			return err
		}
		source, err := fs.ReadFile(checkout, name)
		if err != nil {
			return err
		}
		syntax, err := parser.ParseFile(fileSet, name, source, parser.SkipObjectResolution)
		files = append(files, sourceFile{name, syntax})
		return err
	}))
	require.NotEmpty(t, files)
	return fileSet, files
}

// findLayer returns the index in layers of the package in directory, or -1.
func findLayer(directory string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return strings.HasPrefix(directory+"/", layer+"/") })
}

func TestImportsPointDown(t *testing.T) {
	_, files := mustParseProductFiles(t)
	for _, file := range files {
		directory := path.Dir(file.name)
		for _, spec := range file.syntax.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			require.NoError(t, err)
			if imported == "github.com/go-zookeeper/zk" {
				assert.Contains(t, []string{"stream/internal/wire", "bench"}, directory, "%s imports %s", file.name, imported)
			}
			if suffix, ok := strings.CutPrefix(imported, modulePath); ok {
				importedLayer := findLayer(path.Clean("." + suffix))
				assert.False(t, 0 <= importedLayer && importedLayer < findLayer(directory), "%s imports %s", file.name, imported)
			}
		}
	}
}

func TestOnlyTheEngineUsesTheMachine(t *testing.T) {
	fileSet, files := mustParseProductFiles(t)
	for _, file := range files {
		for node := range ast.Preorder(file.syntax) {
			selector, ok := node.(*ast.SelectorExpr)
			if !ok || selector.Sel.Name != "Machine" && selector.Sel.Name != "New" {
				continue
			}
			if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == "lockflow" {
				assert.Equal(t, "internal/engine", path.Dir(file.name), fileSet.Position(node.Pos()))
			}
		}
	}
}

func TestHeadersOnlyDeclare(t *testing.T) {
	fileSet, files := mustParseProductFiles(t)
	for _, file := range files {
		for node := range ast.Preorder(file.syntax) {
			var header ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				header = node.Init
			case *ast.SwitchStmt:
				header = node.Init
			}
			assignment, isAssignment := header.(*ast.AssignStmt)
			isDeclaration := isAssignment && assignment.Tok == token.DEFINE
			if header != nil && !isDeclaration {
				t.Errorf("%s: the header of an if or a switch has a side effect", fileSet.Position(node.Pos()))
			}
		}
	}
}
