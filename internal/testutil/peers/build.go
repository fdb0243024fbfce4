package peers

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// A ReleaseCommit is the git commit of a release. Every later version must be able to share lock
// paths with it.
type ReleaseCommit string

// The releases, by the stored format that each writes.
const (
	Format1Release ReleaseCommit = "50cc5340d1c513e04068167793d987c038b6e818"
	Format2Release ReleaseCommit = "a0461162cfb893cd4f13958ab13ae07122f92234"
)

// debianPython is the interpreter that can import Debian's Python packages.
const debianPython = "/usr/bin/python3"

var (
	//go:embed CuratorPeer.java
	curatorSource []byte
	//go:embed kazoo_peer.py
	kazooSource string
	//go:embed released/main.go
	releasedSource []byte
	//go:embed released/format2.go
	releasedFormat2Source []byte
)

// A Program is the command line of a [Library]. If what it needs is missing, the functions that
// return one fail with zkserver.ErrNotInstalled.
type Program struct {
	executable string
	args       []string
}

// CuratorClasspath returns the Java class path of Curator's recipes and their dependencies. The
// error matches zkserver.ErrNotInstalled.
func CuratorClasspath() (string, error) {
	zookeeper, err := zkserver.Classpath()
	if err != nil {
		return "", err
	}
	if _, err := exec.LookPath("javac"); err != nil {
		return "", fmt.Errorf("a JDK is %w (on Debian: apt-get install default-jdk-headless)", zkserver.ErrNotInstalled)
	}
	curator, err := zkserver.DebianClasspath("libcurator-recipes-java",
		"curator-recipes", "curator-framework", "curator-client", "guava")
	if err != nil {
		return "", err
	}
	return zookeeper + string(filepath.ListSeparator) + curator, nil
}

// BuildCurator compiles Curator's program into outputDirectory.
func BuildCurator(outputDirectory string) (Program, error) {
	classpath, err := CuratorClasspath()
	if err != nil {
		return Program{}, err
	}
	source := filepath.Join(outputDirectory, "CuratorPeer.java")
	if err := os.WriteFile(source, curatorSource, 0o600); err != nil {
		return Program{}, err
	}
	_, err = runCommand("", "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-cp", classpath, source)
	return Program{"java", []string{
		"-cp", classpath + string(filepath.ListSeparator) + outputDirectory,
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "CuratorPeer",
	}}, err
}

// FindKazoo returns kazoo's program.
func FindKazoo() (Program, error) {
	if err := exec.Command(debianPython, "-c", "import kazoo").Run(); err != nil {
		return Program{}, fmt.Errorf("kazoo is %w (on Debian: apt-get install python3-kazoo)", zkserver.ErrNotInstalled)
	}
	return Program{debianPython, []string{"-u", "-X", "utf8", "-c", kazooSource}}, nil
}

// BuildZKLock builds the program of zk.Lock into outputDirectory. The working directory must be in
// the module.
func BuildZKLock(outputDirectory string) (Program, error) {
	return buildGoProgram("", filepath.Join(outputDirectory, "zklock.exe"), "github.com/rxlock/rxlock/internal/testutil/peers/zklock")
}

// BuildRelease builds commit from the checkout's git history into outputDirectory.
func BuildRelease(outputDirectory string, commit ReleaseCommit) (Program, error) {
	moduleDirectory, err := unpackRelease(commit)
	if err != nil {
		return Program{}, err
	}
	sources := []string{filepath.Join(outputDirectory, "main.go")}
	err = os.WriteFile(sources[0], releasedSource, 0o600)
	if commit != Format1Release {
		sources = append(sources, filepath.Join(outputDirectory, "format2.go"))
		err = errors.Join(err, os.WriteFile(sources[1], releasedFormat2Source, 0o600))
	}
	if err != nil {
		return Program{}, err
	}
	return buildGoProgram(moduleDirectory, filepath.Join(outputDirectory, "released.exe"), sources...)
}

// buildGoProgram builds sources, which are files or a package, in moduleDirectory.
func buildGoProgram(moduleDirectory, executable string, sources ...string) (Program, error) {
	_, err := runCommand(moduleDirectory, "go", slices.Concat(
		[]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", executable}, child.BuildFlags(), sources)...)
	return Program{executable: executable}, err
}

// unpackRelease returns a directory with the files of commit. Its path is constant, because the
// build cache's keys include a package's directory.
func unpackRelease(commit ReleaseCommit) (string, error) {
	archive, err := archiveRelease(commit)
	if err != nil {
		return "", fmt.Errorf("rxlock %.7s is %w (in a shallow clone: git fetch --unshallow): %w",
			commit, zkserver.ErrNotInstalled, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(cacheDirectory, 0o700); err != nil {
		return "", err
	}
	stagingDirectory, err := os.MkdirTemp(cacheDirectory, "rxlock-staging")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(stagingDirectory)
	if err := os.CopyFS(stagingDirectory, files); err != nil {
		return "", err
	}
	// The rename is atomic, and fails if dir already exists.
	dir := filepath.Join(cacheDirectory, "rxlock-"+string(commit))
	if err := os.Rename(stagingDirectory, dir); err != nil {
		if _, statErr := os.Stat(filepath.Join(dir, "go.mod")); statErr != nil {
			return "", err
		}
	}
	return dir, nil
}

func archiveRelease(commit ReleaseCommit) ([]byte, error) {
	rootDirectory, err := runCommand("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return nil, err
	}
	return runCommand(strings.TrimSpace(string(rootDirectory)), "git", "archive", "--format=zip", string(commit))
}

// runCommand runs program in dir and returns its stdout. The error includes its stderr.
func runCommand(dir, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
