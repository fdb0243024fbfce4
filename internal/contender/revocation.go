package contender

// RevokeData is what Curator's Revoker writes to a holder's znode to request revocation.
const RevokeData = "__REVOKE__"

// IsRevokedVersion reports whether the data version of an rxlock znode shows a pending
// revocation. RevokeData overwrites the node data, so the holder restores that, and keeps
// the version at 3 modulo 4 for as long as the request is pending.
func IsRevokedVersion(version int32) bool { return version&3 == 3 }

// IsRevoked reports whether n, with that data and version, has a pending revocation.
func (n Node) IsRevoked(data string, version int32) bool {
	return data == RevokeData || !n.IsForeign() && IsRevokedVersion(version)
}

// SupportsRevocation reports whether RevokeData may be written to n. The recipes that do
// not support it never read it, and so never restore their data.
func (n Node) SupportsRevocation() bool {
	if n.Dialect == Kazoo || n.Dialect == CuratorSemaphore {
		return !n.IsForeign()
	}
	return !n.Dialect.ElectsByNode()
}
