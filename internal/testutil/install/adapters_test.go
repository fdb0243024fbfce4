package install

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// adapterDependent is not a main package, so building it needs no link step.
const adapterDependent = `package dependent

import %q

var _ = %s.%s
`

const pinHint = `commit the root module, then run "make pin-adapters"`

// Dependents ignore an adapter's replace directive, so the version of rxlock
// that it requires must exist and must have the API that the adapter uses.
func TestAdaptersInstallFromGitURL(t *testing.T) {
	t.Parallel()
	repository, gitEnv := cloneCheckout(t)
	moduleCache := t.TempDir()
	for adapter, function := range map[string]string{"rxprom": "NewCollector", "rxotel": "WithTracing", "rxcron": "NewElector"} {
		t.Run(adapter, func(t *testing.T) {
			pinnedVersion := readPinnedVersion(t, adapter)
			commit, err := module.PseudoVersionRev(pinnedVersion)
			require.NoError(t, err, pinHint)
			ancestors := mustRun(t, repository, gitEnv, "git", "rev-list", "HEAD")
			require.True(t, strings.Contains(ancestors, "\n"+commit), "commit %s is not an ancestor of HEAD: %s", commit, pinHint)

			mustRun(t, filepath.Join(checkoutDirectory, adapter), nil, "go", "mod", "download")
			env := slices.Concat(isolateGoEnv(moduleCache), gitEnv, []string{"GOPRIVATE=" + release.Path, "GOPROXY=" + getDependencyProxy(t)})
			directory := t.TempDir()
			importPath := release.Path + "/" + adapter
			mustWriteFile(t, filepath.Join(directory, "dependent.go"), fmt.Appendf(nil, adapterDependent, importPath, adapter, function))
			mustRun(t, directory, env, "go", "mod", "init", "example.com/dependent")
			mustRun(t, directory, env, "go", "get", importPath+"@latest")
			require.Equal(t, release.Path+" "+pinnedVersion+"\n", mustRun(t, directory, env, "go", "list", "-m", release.Path))

			t.Logf("building against %s; if that lacks an API, %s", pinnedVersion, pinHint)
			mustRun(t, directory, env, "go", "build", ".")
		})
	}
}

// readPinnedVersion returns the version of rxlock that the go.mod of adapter requires.
func readPinnedVersion(t *testing.T, adapter string) string {
	file, err := modfile.Parse("go.mod", mustReadFile(t, filepath.Join(checkoutDirectory, adapter, "go.mod")), nil)
	require.NoError(t, err)
	index := slices.IndexFunc(file.Require, func(r *modfile.Require) bool { return r.Mod.Path == release.Path })
	require.NotEqual(t, -1, index, "%s does not require %s", adapter, release.Path)
	return file.Require[index].Mod.Version
}

// cloneCheckout returns a repository with the ancestors of HEAD and one more
// commit, which has the work tree. In env, the module's URL resolves to it.
func cloneCheckout(t *testing.T) (repository string, env []string) {
	workTree, err := filepath.Abs(checkoutDirectory)
	require.NoError(t, err)
	isShallow, err := exec.CommandContext(t.Context(), "git", "-C", workTree, "rev-parse", "--is-shallow-repository").Output()
	if err != nil || strings.TrimSpace(string(isShallow)) != "false" {
		zkserver.SkipOrFailOnError(t, fmt.Errorf("the git history is %w (in a shallow clone: git fetch --unshallow)", zkserver.ErrNotInstalled))
	}

	repository = t.TempDir()
	env = redirectGitURL(t, repository)
	for _, args := range [][]string{
		{"config", "--global", "safe.directory", "*"}, // another user may own the checkout
		{"init"},
		{"fetch", "--no-tags", formatFileURL(workTree), "HEAD"},
		{"reset", "--soft", "FETCH_HEAD"},
		{"--work-tree", workTree, "add", "--all"},
		{"commit", "--allow-empty", "--message", "Work tree"},
	} {
		mustRun(t, repository, env, "git", args...)
	}
	return repository, env
}
