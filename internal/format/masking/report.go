package masking

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/schemas"
)

// suite stands for X25519, HKDF-SHA256 and AES-128-GCM.
const suite = 1

// Sizes in a report.
const (
	keySize  = 32
	idSize   = 16
	tagSize  = 16
	headSize = 1 + idSize + sha256.Size
	// proofSize is that of a device's key, its certificate and its signature.
	proofSize = ed25519.PublicKeySize + 2*ed25519.SignatureSize
)

// Report is all that the helper sees of an update.
type Report struct {
	Client Bytes `json:"client"`
	// Round is the one after the release that the device trained from.
	Round int64 `json:"round"`
	// Sealed has the suite, a random id, the model's digest and the seal. Its text is the
	// update's id, so a report is repeated exactly when its update is.
	Sealed Bytes `json:"sealed"`
}

// ErrNoReport marks an update whose id is no report of the task.
var ErrNoReport = errors.New("its update_id is not a sealed seed of this pipeline's task")

// ReportOf reads an update's.
func (t *Task) ReportOf(update *schemas.Update) (Report, error) {
	r := Report{Client: slices.Clone(update.ClientID), Round: update.Round}
	// The decoder passes over line ends, with which one report could have two ids.
	if len(update.UpdateID) != encoding.EncodedLen(t.sealedSize()) || r.Sealed.UnmarshalText(update.UpdateID) != nil || !t.isWellFormed(r) {
		return r, ErrNoReport
	}
	return r, nil
}

func (t *Task) sealedSize() int {
	size := headSize + keySize + len(Seed{}) + tagSize
	if len(t.EnrolmentKey) > 0 {
		size += proofSize
	}
	return size
}

func (t *Task) isWellFormed(r Report) bool {
	return len(r.Sealed) == t.sealedSize() && r.Sealed[0] == suite && r.Round > 0 && len(r.Client) > 0
}

// Model is the digest of the model that the device trained from. The report must be well formed.
func (r Report) Model() Digest { return Digest(r.Sealed[1+idSize : headSize]) }

// Hash tells reports apart.
func (r Report) Hash() Digest {
	return sha256.Sum256(fields(nil).bytes(r.Client).number(r.Round).bytes(r.Sealed))
}

// ModelDigest covers every variable of a release, also those that the task leaves out. A
// leader that showed devices different ones could tell their updates apart.
func ModelDigest(model schemas.Model) Digest {
	hash := sha256.New()
	for _, name := range slices.SortedFunc(maps.Keys(model), strings.Compare) {
		tensor := model[name]
		hash.Write(fields(nil).text(name).text(tensor.DType.String()).shape(tensor.Shape).number(int64(len(tensor.Data))))
		hash.Write(tensor.Data)
	}
	return Digest(hash.Sum(nil))
}

// Enrolment is a device's key, and the enrolment key's signature of that and its client id.
type Enrolment struct {
	Client      string `json:"client_id"`
	Key         Bytes  `json:"private_key"`
	Certificate Bytes  `json:"certificate"`
}

// Enrol makes a device's key.
func Enrol(authority ed25519.PrivateKey, client string) Enrolment {
	// It fails only if the system has no randomness, which ends the program.
	public, private, _ := ed25519.GenerateKey(nil)
	return Enrolment{Client: client, Key: private.Seed(), Certificate: ed25519.Sign(authority, certified([]byte(client), public))}
}

func certified(client []byte, key ed25519.PublicKey) []byte {
	return fields(nil).text("streamer enrolment").bytes(client).bytes(key)
}

// Sealer seals and opens the seeds of one task.
type Sealer struct {
	*Task
	hash, keyID Digest
}

// NewSealer is given a task that has been checked.
func NewSealer(task *Task) *Sealer {
	return &Sealer{Task: task, hash: task.Hash(), keyID: sha256.Sum256(task.HelperKey)}
}

// info binds a seal to all else in its report.
func (s *Sealer) info(r Report) []byte {
	f := fields(nil).text("streamer seed").bytes(s.hash[:]).bytes(s.keyID[:]).bytes(r.Sealed[1 : 1+idSize])
	return f.bytes(r.Client).number(r.Round).bytes(r.Sealed[1+idSize : headSize])
}

func signed(info []byte, seed Seed) []byte { return fields(info).bytes(seed[:]) }

// Mask adds a fresh mask to a vector, and seals its seed. The enrolment is needed if the task has such a key.
func (s *Sealer) Mask(v Vector, client string, round int64, model Digest, enrolment *Enrolment) (Report, error) {
	var seed Seed
	r := Report{Client: Bytes(client), Round: round, Sealed: make(Bytes, 1+idSize, s.sealedSize())}
	r.Sealed[0] = suite
	rand.Read(seed[:])
	rand.Read(r.Sealed[1:])
	r.Sealed = append(r.Sealed, model[:]...)
	info, secret := s.info(r), seed[:]
	if len(s.EnrolmentKey) > 0 {
		proof, err := s.prove(enrolment, r.Client, signed(info, seed))
		if err != nil {
			return Report{}, err
		}
		secret = slices.Concat(secret, proof)
	}
	key, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(s.HelperKey)
	if err != nil {
		return Report{}, err
	}
	seal, err := hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES128GCM(), info, secret)
	if err != nil {
		return Report{}, err
	}
	r.Sealed = append(r.Sealed, seal...)
	v.AddMask(seed)
	return r, nil
}

func (s *Sealer) prove(enrolment *Enrolment, client, message []byte) ([]byte, error) {
	if enrolment == nil || len(enrolment.Key) != ed25519.SeedSize {
		return nil, errors.New("the task has an enrolment key, so the device needs its enrolment")
	}
	private := ed25519.NewKeyFromSeed(enrolment.Key)
	public := private.Public().(ed25519.PublicKey)
	if !ed25519.Verify(ed25519.PublicKey(s.EnrolmentKey), certified(client, public), enrolment.Certificate) {
		return nil, errors.New("the enrolment is not for this client id and the task's enrolment key")
	}
	return slices.Concat([]byte(public), enrolment.Certificate, ed25519.Sign(private, message)), nil
}

// Why a report does not open.
var (
	ErrSeal      = errors.New("its seal does not open, so it was made for another task, round or client, or is damaged")
	ErrEnrolment = errors.New("it is not signed by a device that is enrolled under this client id")
)

// Open gives a report's seed.
func (s *Sealer) Open(r Report, key hpke.PrivateKey) (Seed, error) {
	if !s.isWellFormed(r) {
		return Seed{}, ErrSeal
	}
	info := s.info(r)
	secret, err := hpke.Open(key, hpke.HKDFSHA256(), hpke.AES128GCM(), info, r.Sealed[headSize:])
	if err != nil {
		return Seed{}, ErrSeal
	}
	seed, proof := Seed(secret), secret[len(Seed{}):]
	if len(s.EnrolmentKey) == 0 {
		return seed, nil
	}
	public, signatures := ed25519.PublicKey(proof[:ed25519.PublicKeySize]), proof[ed25519.PublicKeySize:]
	certificate, signature := signatures[:ed25519.SignatureSize], signatures[ed25519.SignatureSize:]
	if !ed25519.Verify(ed25519.PublicKey(s.EnrolmentKey), certified(r.Client, public), certificate) || !ed25519.Verify(public, signed(info, seed), signature) {
		return Seed{}, ErrEnrolment
	}
	return seed, nil
}
