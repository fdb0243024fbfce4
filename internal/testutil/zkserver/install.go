package zkserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrNotInstalled matches the errors that report a program that is not installed.
var ErrNotInstalled = errors.New("not installed")

const (
	debianJarDirectory = "/usr/share/java"
	homeEnv            = "ZOOKEEPER_HOME"
)

// Classpath returns the Java class path of ZooKeeper and its libraries: those under ZOOKEEPER_HOME
// if that is set, and Debian's otherwise. The error matches ErrNotInstalled if Java or Debian's
// package is absent, but not if ZOOKEEPER_HOME is invalid.
func Classpath() (string, error) { return findClasspath(os.Getenv(homeEnv)) }

// findClasspath is Classpath for the release that is unpacked in home, or Debian's if home is empty.
func findClasspath(home string) (string, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return "", fmt.Errorf("java is %w (on Debian: apt-get install zookeeper)", ErrNotInstalled)
	}
	if home != "" {
		lib := filepath.Join(home, "lib")
		if jars, _ := filepath.Glob(filepath.Join(lib, "zookeeper*.jar")); len(jars) == 0 {
			return "", fmt.Errorf("the ZooKeeper home %s has no lib/zookeeper*.jar", home)
		}
		// The manifest of Debian's zookeeper.jar names the system's zookeeper-jute.jar,
		// which may be of another version, and the order within a wildcard is unspecified.
		jars, _ := filepath.Glob(filepath.Join(lib, "zookeeper-jute*.jar"))
		return strings.Join(append(jars, filepath.Join(lib, "*")), string(filepath.ListSeparator)), nil
	}
	// The jar's manifest names its libraries, but no logger and only part of Netty, which TLS needs.
	return DebianClasspath("zookeeper", "zookeeper", "slf4j-simple",
		"netty-codec", "netty-resolver", "netty-transport-native-unix-common")
}

// DebianClasspath returns the class path of the named jars, which the Debian package pkg installs.
// The error matches ErrNotInstalled.
func DebianClasspath(pkg string, names ...string) (string, error) {
	jars := make([]string, len(names))
	for i, name := range names {
		jars[i] = filepath.Join(debianJarDirectory, name+".jar")
		if _, err := os.Stat(jars[i]); err != nil {
			return "", fmt.Errorf("%s is %w (on Debian: apt-get install %s)", jars[i], ErrNotInstalled, pkg)
		}
	}
	return strings.Join(jars, string(filepath.ListSeparator)), nil
}
