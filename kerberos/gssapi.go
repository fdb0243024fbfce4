package kerberos

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/rxlock/rxlock"
)

// noSecurityLayer is the bit for "no security layer" (RFC 4752, section 3.3), the only option
// that ZooKeeper supports.
const noSecurityLayer = 1

// authenticateGSSAPI runs SASL's GSSAPI mechanism (RFC 4752). The server signs its list of
// security layers with a subkey that is generated for this connection and encrypted with the
// ticket's session key, and so proves that it is the service.
func authenticateGSSAPI(exchangeToken func([]byte) ([]byte, error), service principal, t *ticket) error {
	send := func(token []byte) ([]byte, error) {
		reply, err := exchangeToken(token)
		if errors.Is(err, rxlock.ErrPermission) {
			err = newPermissionError("the server rejected the Kerberos ticket for %s; perhaps it has another principal or key, requires DIGEST-MD5, or its clock is skewed", service)
		}
		return reply, err
	}
	token, authenticator, err := buildInitialContextToken(t)
	if err != nil {
		return err
	}
	token, err = send(token)
	if err != nil {
		return err
	}
	if len(token) == 0 {
		return newPermissionError("the server would leave the client anonymous: it is not set up for SASL with Kerberos, or it rejected the ticket for %s (allowSaslFailedClients)", service)
	}
	if err := verifySecurityLayers(token, authenticator.SubKey); err != nil {
		return err
	}

	selectedLayer := gssapi.WrapToken{SndSeqNum: uint64(authenticator.SeqNumber), Payload: []byte{noSecurityLayer, 0, 0, 0}}
	if err := selectedLayer.SetCheckSum(authenticator.SubKey, keyusage.GSSAPI_INITIATOR_SEAL); err != nil {
		return err
	}
	selectedLayer.EC = uint16(len(selectedLayer.CheckSum))
	token, err = selectedLayer.Marshal()
	if err == nil {
		_, err = send(token)
	}
	// ZooKeeper parses the name in this step, and closes the connection if that fails.
	if errors.Is(err, io.EOF) && (strings.Contains(t.client.name, "@") || strings.Count(t.client.name, "/") > 1) {
		return newPermissionError("the server closed the connection: ZooKeeper cannot parse the principal %s, since it allows one @ and one /; "+
			"use the name of the account, which kinit -C -E user@domain obtains from Active Directory", t.client)
	}
	return err
}

// buildInitialContextToken returns the token with the AP-REQ for t (RFC 4121, section 4.1),
// and its authenticator.
func buildInitialContextToken(t *ticket) (token []byte, authenticator types.Authenticator, err error) {
	authenticator, err = types.NewAuthenticator(t.client.realm, t.client.toPrincipalName())
	if err != nil {
		return nil, authenticator, err
	}
	if err := authenticator.GenerateSeqNumberAndSubKey(t.sessionKey.KeyType, len(t.sessionKey.KeyValue)); err != nil {
		return nil, authenticator, err
	}
	noChannelBindings := [20]byte{16}
	authenticator.Cksum = types.Checksum{CksumType: chksumtype.GSSAPI, Checksum: binary.LittleEndian.AppendUint32(noChannelBindings[:], gssapi.ContextFlagInteg)}
	request, err := messages.NewAPReq(t.message, t.sessionKey, authenticator)
	if err != nil {
		return nil, authenticator, err
	}
	token, err = request.Marshal()
	const (
		mechanismOID = "\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02" // Kerberos V5: 1.2.840.113554.1.2.2, in DER
		tokenID      = "\x01\x00"                                     // KRB_AP_REQ
	)
	return asn1tools.AddASNAppTag(slices.Concat([]byte(mechanismOID+tokenID), token), 0), authenticator, err
}

// verifySecurityLayers checks that token is signed with key, and that it offers
// noSecurityLayer.
func verifySecurityLayers(token []byte, key types.EncryptionKey) error {
	var offer gssapi.WrapToken
	err := offer.Unmarshal(token, true)
	if err == nil {
		_, err = offer.Verify(key, keyusage.GSSAPI_ACCEPTOR_SEAL)
	}
	switch {
	case err != nil:
		return newPermissionError("the server did not prove that it has the service's Kerberos key")
	case len(offer.Payload) != 4 || offer.Payload[0]&noSecurityLayer == 0:
		return newPermissionError("the server requires a security layer")
	}
	return nil
}
