package kerberos

import (
	"fmt"
	"slices"

	"github.com/jcmturner/gokrb5/v8/keytab"
)

// readKeytab returns the first principal that matches pattern and has an AES key, and its keys
// with the highest version.
func readKeytab(name string, pattern principal) (client principal, keys *keytab.Keytab, err error) {
	var all keytab.Keytab
	if err := decodeStore("keytab", name, all.Unmarshal); err != nil {
		return client, nil, err
	}
	var principals []principal
	for _, e := range all.Entries {
		p := newPrincipal(e.Principal.Components, e.Principal.Realm)
		if !slices.Contains(principals, p) {
			principals = append(principals, p)
		}
	}
	pattern, err = expandLocalHost(pattern, principals)
	if err != nil {
		return client, nil, err
	}
	for _, e := range all.Entries {
		p := newPrincipal(e.Principal.Components, e.Principal.Realm)
		switch {
		case !p.matches(pattern) || !slices.Contains(aesEncryptionTypes, e.Key.KeyType):
		case keys == nil || e.KVNO > keys.Entries[0].KVNO:
			pattern = p
			keys = keytab.New()
			fallthrough
		case e.KVNO == keys.Entries[0].KVNO:
			keys.Entries = append(keys.Entries, e)
		}
	}
	if keys == nil && pattern.name == "" {
		return client, nil, fmt.Errorf("the keytab %s has no AES key", name)
	}
	if keys == nil {
		return client, nil, fmt.Errorf("the keytab %s has no AES key of %s; its principals are %v", name, pattern, principals)
	}
	return pattern, keys, nil
}
