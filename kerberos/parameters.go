package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"regexp"
	"runtime"
	"strconv"
)

// getStoreName returns the name of a cache or a keytab from an environment variable, or else
// from a setting of [libdefaults]. As in MIT's library, only the setting has parameters.
func (p profile) getStoreName(variable, setting string) (name string, err error) {
	if name := os.Getenv(variable); name != "" {
		return name, nil
	}
	name = parameterPattern.ReplaceAllStringFunc(p.getValue("libdefaults", setting), func(parameter string) string {
		value, parameterErr := expandParameter(parameter)
		if parameterErr != nil {
			err = fmt.Errorf("cannot expand %s in %s: %w; set %s instead", parameter, setting, parameterErr, variable)
		}
		return value
	})
	return name, err
}

var parameterPattern = regexp.MustCompile(`%\{[^}]*\}?`)

// windowsDirectories maps the parameters that exist only on Windows to paths with environment
// variables.
var windowsDirectories = map[string]string{
	"%{APPDATA}":        `${APPDATA}`,
	"%{COMMON_APPDATA}": `${ProgramData}`,
	"%{LOCAL_APPDATA}":  `${LOCALAPPDATA}`,
	"%{SYSTEM}":         `${SystemRoot}\System32`,
	"%{WINDOWS}":        `${SystemRoot}`,
	"%{USERCONFIG}":     `${APPDATA}\MIT\Kerberos5`,
	"%{COMMONCONFIG}":   `${ProgramData}\MIT\Kerberos5`,
}

// expandParameter returns the value of a parameter of krb5.conf(5), such as "%{uid}".
func expandParameter(parameter string) (string, error) {
	switch parameter {
	case "%{null}":
		return "", nil
	case "%{TEMP}":
		return os.TempDir(), nil
	case "%{uid}", "%{USERID}":
		return formatUserID(os.Getuid())
	case "%{euid}":
		return formatUserID(os.Geteuid())
	case "%{username}":
		return lookupUsername()
	case "%{LIBDIR}", "%{BINDIR}", "%{SBINDIR}":
		return "", errors.New("its value is compiled into MIT's library")
	}
	if path, ok := windowsDirectories[parameter]; ok && runtime.GOOS == "windows" {
		return os.ExpandEnv(path), nil
	}
	return "", fmt.Errorf("there is no such parameter on %s", runtime.GOOS)
}

// formatUserID returns uid in decimal, or the user's SID on Windows.
func formatUserID(uid int) (string, error) {
	if runtime.GOOS != "windows" {
		return strconv.Itoa(uid), nil
	}
	current, err := user.Current()
	if err != nil {
		return "", err
	}
	return current.Uid, nil
}

// lookupUsername returns the name of the effective user. A build without cgo cannot look up
// the users of LDAP or Active Directory, so the environment is the fallback.
func lookupUsername() (string, error) {
	account, err := user.LookupId(strconv.Itoa(os.Geteuid()))
	if err == nil {
		return account.Username, nil
	}
	if name := cmp.Or(os.Getenv("LOGNAME"), os.Getenv("USER")); name != "" {
		return name, nil
	}
	return "", err
}
