package privacy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
)

// MinSecretSize is the fewest bytes in a secret.
const MinSecretSize = 32

// Secret keys all of a pipeline's noise. Whoever has it can test guesses at an
// unnoised aggregate. The zero Secret is absent.
type Secret struct {
	// key is a function, which neither fmt nor an encoder can look into.
	key func() digest
}

type digest = [sha256.Size]byte

func secretOf(key digest) Secret { return Secret{func() digest { return key }} }

// NewSecret makes a secret of random bytes, or of text that encodes them.
func NewSecret(material []byte) (Secret, error) {
	if len(material) < MinSecretSize {
		return Secret{}, fmt.Errorf("a secret needs at least %d random bytes, not %d", MinSecretSize, len(material))
	}
	return secretOf(sha256.Sum256(material)), nil
}

// IsZero reports whether the secret is absent.
func (s Secret) IsZero() bool { return s.key == nil }

// Fingerprint tells secrets apart, and is safe to store. It is empty for none.
func (s Secret) Fingerprint() string {
	if s.IsZero() {
		return ""
	}
	sum := derive(s.key(), []byte("fingerprint"))
	return hex.EncodeToString(sum[:8])
}

// For gives an independent secret for another purpose.
func (s Secret) For(purpose []byte) Secret {
	if s.IsZero() {
		return s
	}
	return secretOf(derive(s.key(), []byte("purpose"), purpose))
}

// Key keys the noise of one round. The zero Key makes AddNoise fail.
type Key struct {
	secret   Secret
	settings Settings
	// lasting is the same for every round. It encrypts the buffers of BLT.
	lasting Secret
	// charge is nil until For.
	charge *Charge
}

// Key gives the key of a private rule's round.
func (s Secret) Key(pipeline string, round int64, rule Rule) Key {
	settings := rule.Privacy()
	if s.IsZero() || settings == nil {
		return Key{}
	}
	key := derive(s.key(), []byte("round"), []byte(pipeline), strconv.AppendInt(nil, round, 10), rule.Settings())
	return Key{secret: secretOf(key), settings: *settings, lasting: s}
}

// For ties a key to its round's charge. The noise then depends on the devices that the charge
// has when it is made, and BLT goes on from the account's earlier noise.
func (k Key) For(charge *Charge) Key {
	k.charge = charge
	return k
}

// derive is HMAC-SHA-256 of fields, each after its length.
func derive(key digest, fields ...[]byte) digest {
	mac := hmac.New(sha256.New, key[:])
	for _, field := range fields {
		mac.Write(binary.LittleEndian.AppendUint64(nil, uint64(len(field))))
		mac.Write(field)
	}
	return digest(mac.Sum(nil))
}
