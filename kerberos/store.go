package kerberos

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// readRegularFile rejects other file types, since a pipe could block and could not be read
// again.
func readRegularFile(name string) ([]byte, error) {
	const maxFileBytes = 16 << 20
	if info, err := os.Stat(name); err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileBytes) {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", name, maxFileBytes>>20)
	}
	data, err := os.ReadFile(name)
	return slices.Clip(data), err
}

// storeTypePattern matches the type prefix of a name such as "KEYRING:persistent:0", but not a
// drive letter.
var storeTypePattern = regexp.MustCompile(`^[A-Z]{2,}:`)

// decodeStore reads a keytab or a ticket cache. It discards the errors of decode, which may
// contain keys.
func decodeStore(description, name string, decode func([]byte) error) (err error) {
	typePrefix := storeTypePattern.FindString(name)
	if typePrefix != "" && typePrefix != "FILE:" && typePrefix != "WRFILE:" {
		return fmt.Errorf("the %s %s is not supported; expected FILE:name", description, name)
	}
	data, err := readRegularFile(strings.TrimPrefix(name, typePrefix))
	if err != nil {
		return fmt.Errorf("the %s: %w", description, err)
	}
	corruptErr := fmt.Errorf("%s is not a %s, or is damaged", name, description)
	defer recoverAsError(&err, corruptErr)
	if err := decode(data); err != nil {
		return corruptErr
	}
	return nil
}
