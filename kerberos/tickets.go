package kerberos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/patype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// aesEncryptionTypes lists the supported encryption types, in order of preference. Older types
// use another format for GSSAPI's tokens.
var aesEncryptionTypes = []int32{
	etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA1_96,
	etypeID.AES256_CTS_HMAC_SHA384_192, etypeID.AES128_CTS_HMAC_SHA256_128,
}

// A rejectedKey is a key that failed pre-authentication. It is not used again before retryAt,
// since a KDC may lock the account after several failures, for every host that uses it.
type rejectedKey struct {
	key     []byte
	retryAt time.Time
}

const rejectedKeyRetryDelay = 5 * time.Minute

// requestTGT performs the AS exchange (RFC 4120, section 3.1) with the current keys of
// keytabPath, and returns a ticket-granting ticket.
func (k *kdcClient) requestTGT(ctx context.Context, keytabPath string, client principal) (*ticket, error) {
	_, keys, err := readKeytab(keytabPath, client)
	if err != nil {
		return nil, err
	}
	wrongKeyErr := newPermissionError("the key in %s is wrong or out of date", keytabPath)
	key := keys.Entries[0].Key.KeyValue
	if last := k.lastRejectedKey.Load(); last != nil && bytes.Equal(last.key, key) && time.Now().Before(last.retryAt) {
		return nil, wrongKeyErr
	}
	settings := config.New()
	isMissingFromKeytab := func(encryptionType int32) bool {
		_, _, err := keys.GetEncryptionKey(client.toPrincipalName(), client.realm, 0, encryptionType)
		return err != nil
	}
	// The KDC encrypts its reply with the first type that it supports, so the keytab's types
	// come first. The others are for the session key.
	settings.LibDefaults.DefaultTktEnctypeIDs = append(slices.DeleteFunc(slices.Clone(aesEncryptionTypes), isMissingFromKeytab), aesEncryptionTypes...)
	// ZooKeeper rejects an enterprise name, so the ticket must have the name of the account.
	settings.LibDefaults.Canonicalize = client.isEnterprise()
	request, err := messages.NewASReqForTGT(client.realm, settings, client.toPrincipalName())
	if err != nil {
		return nil, err
	}
	encodedReply, err := k.sendRequest(ctx, client.realm, &request)
	if kdcErr, ok := errors.AsType[kdcError](err); ok && kdcErr.ErrorCode == errorcode.KDC_ERR_PREAUTH_REQUIRED {
		request.PAData, err = buildPreauthData(kdcErr.EData, client, keys)
		if err == nil {
			encodedReply, err = k.sendRequest(ctx, client.realm, &request)
		}
	}
	if kdcErr, ok := errors.AsType[kdcError](err); ok && kdcErr.ErrorCode == errorcode.KDC_ERR_PREAUTH_FAILED {
		k.lastRejectedKey.Store(&rejectedKey{key, time.Now().Add(rejectedKeyRetryDelay)})
		return nil, wrongKeyErr
	}
	if err != nil {
		return nil, err
	}

	var reply messages.ASRep
	if err := reply.Unmarshal(encodedReply); err != nil {
		return nil, fmt.Errorf("malformed KDC reply: %w", err)
	}
	ticketClient := newPrincipal(reply.CName.NameString, reply.CRealm)
	if client.isEnterprise() {
		// The keytab has the requested name. Decryption proves that the account has the same key.
		reply.CName = request.ReqBody.CName
	}
	reply.EncPart.KVNO = 0 // a manually built keytab may have arbitrary key version numbers
	clientCredentials := credentials.New(client.name, client.realm).WithKeytab(keys)
	if _, err := reply.DecryptEncPart(clientCredentials); err != nil {
		return nil, wrongKeyErr
	}
	if ok, err := reply.Verify(settings, clientCredentials, request); !ok {
		return nil, newPermissionError("invalid KDC reply: %v", err)
	}
	return newTicket(ticketClient, reply.KDCRepFields), nil
}

// buildPreauthData returns a PA-ENC-TIMESTAMP, encrypted with the first key whose type is in
// the PA-ETYPE-INFO2 of encodedMethodData.
func buildPreauthData(encodedMethodData []byte, client principal, keys *keytab.Keytab) (types.PADataSequence, error) {
	var methodData types.PADataSequence
	_ = methodData.Unmarshal(encodedMethodData) // malformed data selects no key
	for _, paData := range methodData {
		etypeEntries, _ := paData.GetETypeInfo2() // empty for other types of PA-DATA
		for _, entry := range etypeEntries {
			key, version, err := keys.GetEncryptionKey(client.toPrincipalName(), client.realm, 0, entry.EType)
			if err != nil {
				continue
			}
			timestamp, err := types.GetPAEncTSEncAsnMarshalled()
			if err != nil {
				return nil, err
			}
			encrypted, err := crypto.GetEncryptedData(timestamp, key, keyusage.AS_REQ_PA_ENC_TIMESTAMP, version)
			if err != nil {
				return nil, err
			}
			encodedTimestamp, err := encrypted.Marshal()
			return types.PADataSequence{{PADataType: patype.PA_ENC_TIMESTAMP, PADataValue: encodedTimestamp}}, err
		}
	}
	return nil, newPermissionError("the KDC accepts none of the keytab's encryption types")
}

// requestServiceTicket performs the TGS exchange (RFC 4120, section 3.3), and returns a ticket
// for service.
func (k *kdcClient) requestServiceTicket(ctx context.Context, tgt *ticket, service principal) (*ticket, error) {
	settings := config.New()
	settings.LibDefaults.DefaultTGSEnctypeIDs = aesEncryptionTypes
	request, err := messages.NewTGSReq(tgt.client.toPrincipalName(), service.realm, settings, tgt.message, tgt.sessionKey, service.toPrincipalName(), false)
	if err != nil {
		return nil, err
	}
	encodedReply, err := k.sendRequest(ctx, service.realm, &request)
	if kdcErr, ok := errors.AsType[kdcError](err); ok && kdcErr.ErrorCode == errorcode.KRB_AP_ERR_TKT_EXPIRED {
		return nil, errors.New("the ticket-granting ticket has just expired") // the retry obtains a new one, or reports why it cannot
	}
	if err != nil {
		return nil, err
	}
	var reply messages.TGSRep
	err = reply.Unmarshal(encodedReply)
	if err == nil {
		err = reply.DecryptEncPart(tgt.sessionKey)
	}
	if err != nil {
		return nil, fmt.Errorf("malformed KDC reply: %w", err)
	}
	if ok, err := reply.Verify(settings, request); !ok {
		return nil, newPermissionError("invalid KDC reply: %v", err)
	}
	if actualName := newPrincipal(reply.DecryptedEncPart.SName.NameString, service.realm).name; !strings.EqualFold(actualName, service.name) {
		return nil, newPermissionError("the KDC refers to %s, and referrals are not followed; specify the service's realm", actualName)
	}
	return newTicket(tgt.client, reply.KDCRepFields), nil
}

func newTicket(client principal, reply messages.KDCRepFields) *ticket {
	return &ticket{reply.Ticket, client, reply.DecryptedEncPart.Key, reply.DecryptedEncPart.EndTime}
}
