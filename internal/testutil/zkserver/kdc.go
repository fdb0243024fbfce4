package zkserver

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// The realms of a KDC. The clients of PartnerRealm may use the services of Realm.
const (
	Realm        = "RXLOCK.TEST"
	PartnerRealm = "PARTNER.TEST"
)

// ServicePrincipal is the principal of a [Kerberized] server, in [Realm]. Its host is the name
// that /etc/hosts gives to the server's address.
const ServicePrincipal = "zookeeper/localhost"

// A KDC is MIT's Kerberos server, on a TCP port of loopback. It and its tools read
// none of the machine's configuration.
type KDC struct {
	dir     string
	port    *Port
	process *child.Process
}

// newKDC starts a KDC that has ServicePrincipal. The caller must Close it. The error matches
// ErrNotInstalled if a program is absent.
func newKDC() (_ *KDC, err error) {
	k := &KDC{}
	defer func() {
		if err != nil {
			k.Close()
		}
	}()
	k.dir, err = os.MkdirTemp("", "kdc")
	if err != nil {
		return nil, err
	}
	k.port, err = ReservePort()
	if err != nil {
		return nil, err
	}
	settings := fmt.Sprintf("[kdcdefaults]\nkdc_listen = \"\"\nkdc_tcp_listen = %s\nkdc_tcp_listen_backlog = 128\n[logging]\ndefault = FILE:%s\n[realms]\n", k.Addr(), k.logFile())
	for _, realm := range []string{Realm, PartnerRealm} {
		settings += fmt.Sprintf("%s = {\ndatabase_name = %[2]s\nkey_stash_file = %[2]s.stash\n}\n", realm, filepath.Join(k.dir, realm))
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(k.dir, "kdc.conf"), []byte(settings), 0o600),
		os.WriteFile(k.configFile(), []byte(FormatKrb5Conf(k.Addr())+"[libdefaults]\ndns_canonicalize_hostname = false\n"), 0o600),
	); err != nil {
		return nil, err
	}
	for _, realm := range []string{Realm, PartnerRealm} {
		if err := k.RunTool("kdb5_util", "-r", realm, "-P", "master", "create", "-s"); err != nil {
			return nil, err
		}
		if err := k.RunKadmin(realm, "addprinc", "-pw", "trust", "krbtgt/"+Realm+"@"+PartnerRealm); err != nil {
			return nil, err
		}
	}
	if err := k.AddPrincipal(ServicePrincipal+"@"+Realm, k.serverKeytab()); err != nil {
		return nil, err
	}
	return k, k.startProcess()
}

func (k *KDC) startProcess() error {
	cmd, err := k.newCommand("krb5kdc", "-n", "-r", Realm, "-r", PartnerRealm)
	if err != nil {
		return err
	}
	k.process, err = child.Start(cmd)
	if err != nil {
		return err
	}
	for timeout := time.After(startTimeout); ; {
		if conn, err := net.Dial("tcp", k.Addr()); err == nil {
			return conn.Close()
		}
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-k.process.Done():
		case <-timeout:
		}
		log, _ := os.ReadFile(k.logFile()) // the log is optional detail
		return fmt.Errorf("the KDC at %s is not serving:\n%s", k.Addr(), log)
	}
}

// FormatKrb5Conf returns a krb5.conf in which both realms use kdcs, and DNS lookups of KDCs
// and realms are disabled.
func FormatKrb5Conf(kdcs ...string) string {
	return fmt.Sprintf(`[libdefaults]
	default_realm = %s
	dns_lookup_kdc = false
	dns_lookup_realm = false
	udp_preference_limit = 1
[realms]
	%[1]s = {
		kdc = %[3]s
	}
	%[2]s = {
		kdc = %[3]s
	}
`, Realm, PartnerRealm, strings.Join(kdcs, "\n\t\tkdc = "))
}

// Addr returns the host and port.
func (k *KDC) Addr() string { return k.port.Addr() }

// configFile returns the path of a krb5.conf that points to k.
func (k *KDC) configFile() string { return filepath.Join(k.dir, "krb5.conf") }

func (k *KDC) serverKeytab() string { return filepath.Join(k.dir, "zookeeper.keytab") }
func (k *KDC) logFile() string      { return filepath.Join(k.dir, "kdc.log") }

// AddPrincipal creates principal (name@REALM) with options for addprinc, and adds its keys to keytab.
func (k *KDC) AddPrincipal(principal, keytab string, options ...string) error {
	_, realm, _ := strings.CutLast(principal, "@")
	if err := k.RunKadmin(realm, append(append([]string{"addprinc", "-nokey"}, options...), principal)...); err != nil {
		return err
	}
	return k.RunKadmin(realm, "ktadd", "-k", keytab, principal)
}

// RunKadmin runs one kadmin request in realm.
func (k *KDC) RunKadmin(realm string, request ...string) error {
	return k.RunTool("kadmin.local", append([]string{"-r", realm, "-p", "admin"}, request...)...)
}

// RunTool runs one of MIT's tools, such as kinit, against k.
func (k *KDC) RunTool(program string, args ...string) error {
	return k.RunToolWithConfig("", program, args...)
}

// RunToolWithConfig is RunTool with krb5Conf, a list of files that take precedence over k's own.
func (k *KDC) RunToolWithConfig(krb5Conf, program string, args ...string) error {
	cmd, err := k.newCommand(program, args...)
	if err != nil {
		return err
	}
	if krb5Conf != "" {
		cmd.Env = append(cmd.Env, "KRB5_CONFIG="+krb5Conf+":"+k.configFile())
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func (k *KDC) newCommand(program string, args ...string) (*exec.Cmd, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/" + program) // which only root has in its PATH
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %w (on Debian: apt-get install krb5-kdc krb5-admin-server)", program, ErrNotInstalled)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = []string{"KRB5_CONFIG=" + k.configFile(), "KRB5_KDC_PROFILE=" + filepath.Join(k.dir, "kdc.conf"), "KRB5RCACHETYPE=none"}
	return cmd, nil
}

// Close kills the KDC, releases its port and deletes its data.
func (k *KDC) Close() {
	if k.process != nil {
		k.process.Kill()
	}
	if k.port != nil {
		k.port.Release()
	}
	os.RemoveAll(k.dir)
}
