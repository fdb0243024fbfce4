package install

import (
	"bytes"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

const checkoutDirectory = "../../.."

// release is the module version under which the tests publish the work tree, committed or not.
var release = module.Version{Path: "github.com/rxlock/rxlock", Version: "v0.1.0"}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A replace or an exclude would make "go install" refuse the module.
func TestGoModSupportsGoInstall(t *testing.T) {
	file, err := modfile.Parse("go.mod", mustReadFile(t, filepath.Join(checkoutDirectory, "go.mod")), nil)
	require.NoError(t, err)
	assert.Equal(t, release.Path, file.Module.Mod.Path)
	assert.Empty(t, file.Replace)
	assert.Empty(t, file.Exclude)
}

// The build cache's keys include a package's directory. So the subtests use one module cache in
// sequence, and the second has nothing to compile.
func TestInstall(t *testing.T) {
	t.Parallel()
	moduleCache := t.TempDir()
	t.Run("from a module zip", func(t *testing.T) { installAndRun(t, moduleCache, publishModuleZip(t)) })
	t.Run("from a git URL", func(t *testing.T) { installAndRun(t, moduleCache, publishGitRepository(t)) })
}

// publishModuleZip returns an environment in which a module proxy serves the release.
func publishModuleZip(t *testing.T) []string {
	proxy := t.TempDir()
	versions := filepath.Join(proxy, release.Path, "@v")
	writeModuleZip(t, filepath.Join(versions, release.Version+".zip"))
	mustWriteFile(t, filepath.Join(versions, release.Version+".mod"), mustReadFile(t, filepath.Join(checkoutDirectory, "go.mod")))
	mustWriteFile(t, filepath.Join(versions, release.Version+".info"), []byte(`{"Version":"`+release.Version+`"}`))
	mustWriteFile(t, filepath.Join(versions, "list"), []byte(release.Version+"\n"))

	return []string{"GOPROXY=" + formatFileURL(proxy) + "," + getDependencyProxy(t)}
}

// publishGitRepository returns an environment in which only a git repository has the release.
func publishGitRepository(t *testing.T) []string {
	archive := filepath.Join(t.TempDir(), "module.zip")
	repository := t.TempDir()
	writeModuleZip(t, archive)
	require.NoError(t, zip.Unzip(repository, release, archive))

	env := redirectGitURL(t, repository)
	for _, args := range [][]string{
		{"init"},
		{"add", "--force", "."},
		{"commit", "--message", "Release"},
		{"tag", release.Version},
	} {
		mustRun(t, repository, env, "git", args...)
	}

	return append(env, "GOPRIVATE="+release.Path, "GOPROXY="+getDependencyProxy(t))
}

// redirectGitURL returns an environment with a private git configuration, in
// which the module's URL resolves to repository.
func redirectGitURL(t *testing.T, repository string) []string {
	config := filepath.Join(t.TempDir(), "gitconfig")
	env := []string{"GIT_CONFIG_GLOBAL=" + config, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	for key, value := range map[string]string{
		"url." + formatFileURL(repository) + ".insteadOf": "https://" + release.Path,
		"user.name":  "test",
		"user.email": "test@example.com",
	} {
		mustRun(t, repository, env, "git", "config", "--global", key, value)
	}
	return env
}

// isolateGoEnv returns an environment that overrides the user's Go settings and uses moduleCache.
func isolateGoEnv(moduleCache string) []string {
	return []string{
		"GOMODCACHE=" + moduleCache, "GOENV=off", "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=",
		"GOFLAGS=-modcacherw -ldflags=-s " + strings.Join(child.BuildFlags(), " "),
	}
}

// installAndRun installs and runs the module that sourceEnv resolves. It uses a private
// moduleCache, so that the test release does not enter the user's.
func installAndRun(t *testing.T, moduleCache string, sourceEnv []string) {
	// Delete the cached version list and files, so that the release is fetched again.
	require.NoError(t, os.RemoveAll(filepath.Join(moduleCache, "cache", "download", release.Path)))
	require.NoError(t, os.RemoveAll(filepath.Join(moduleCache, release.String())))

	dir := t.TempDir()
	bin := t.TempDir()
	env := slices.Concat(isolateGoEnv(moduleCache), []string{"GOBIN=" + bin, "GORACE=atexit_sleep_ms=0"}, sourceEnv)

	mustWriteFile(t, filepath.Join(dir, "main.go"), []byte(findReadmeProgram(t).code))
	mustRun(t, dir, env, "go", "mod", "init", "example.com/dependent")
	mustRun(t, dir, env, "go", "get", release.Path+"@latest")
	assert.Regexp(t, `(?m)^holding /orders/42 with token [1-9]`, mustRun(t, dir, env, "go", "run", "."))

	mustRun(t, bin, env, "go", "install", release.Path+"/cmd/rxlock@latest", release.Path+"/examples/orders@latest")
	assert.Contains(t, mustRun(t, bin, env, filepath.Join(bin, "rxlock"), "--version"), release.Version)
	assert.Contains(t, mustRun(t, bin, env, filepath.Join(bin, "orders")), "embedded")
}

// getDependencyProxy downloads the requirements of go.mod, and returns a GOPROXY that serves the
// local module cache.
func getDependencyProxy(t *testing.T) string {
	mustRun(t, checkoutDirectory, nil, "go", "mod", "download")
	moduleCache := strings.TrimSpace(mustRun(t, checkoutDirectory, nil, "go", "env", "GOMODCACHE"))
	return formatFileURL(filepath.Join(moduleCache, "cache", "download"))
}

// writeModuleZip writes the work tree as a module zip, without bin, which has the large linter. In
// a linked work tree .git is a file, and would make git commit to the checkout's branch.
func writeModuleZip(t *testing.T, name string) {
	checked, err := zip.CheckDir(checkoutDirectory)
	require.NoError(t, err)
	var files []zip.File
	for _, file := range checked.Valid {
		if f := workTreeFile(file); f.Path() != ".git" && !strings.HasPrefix(f.Path(), "bin/") {
			files = append(files, f)
		}
	}
	var archive bytes.Buffer
	require.NoError(t, zip.Create(&archive, release, files))
	mustWriteFile(t, name, archive.Bytes())
}

// A workTreeFile is the path of a file, with the prefix checkoutDirectory.
type workTreeFile string

func (f workTreeFile) Path() string {
	return strings.TrimPrefix(filepath.ToSlash(string(f)), checkoutDirectory+"/")
}
func (f workTreeFile) Lstat() (os.FileInfo, error)  { return os.Lstat(string(f)) }
func (f workTreeFile) Open() (io.ReadCloser, error) { return os.Open(string(f)) }

func formatFileURL(dir string) string {
	return (&url.URL{Scheme: "file", Path: path.Join("/", filepath.ToSlash(dir))}).String()
}

// mustRun returns the combined output of program, and ends the test if it failed.
func mustRun(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	// Under a git hook, GIT_DIR and related variables would point git at the checkout.
	inherited := slices.DeleteFunc(cmd.Environ(), func(v string) bool { return env != nil && strings.HasPrefix(v, "GIT_") })
	cmd.Env = slices.Concat(inherited, []string{"GOWORK=off"}, env)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, out)
	return string(out)
}

func mustReadFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return data
}

func mustWriteFile(t *testing.T, name string, data []byte) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(t, os.WriteFile(name, data, 0o644))
}
