// Package masking is the protocol of secure aggregation: the task that all parties pin, how a
// device masks its update and seals the mask's seed, and what a leader and a helper say to each
// other. docs/secure-protocol.md describes it for those who write a client.
package masking

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// Version is that of the task, the report and the helper's routes.
const Version = 1

// Limits on a task.
const (
	MaxTaskBytes = 16 << 20
	MaxBatch     = 100_000
	MaxStaleness = 1000
	maxElements  = 1 << 32
	// maxSteps keeps the square of an update's norm within 64 bits, on either ring.
	maxSteps = 1 << 31
	// noiseRoom is how many standard deviations of noise the ring has room for.
	noiseRoom = 16
	// correlatedRoom is above √2, by which BLT can raise the noise of one batch.
	correlatedRoom = 1.5
	// maxBuffered bounds BLT's buffers times the elements, since the helper stores them as one value.
	maxBuffered = 1 << 27
	// MaxError is the rounding error, as a fraction of the clip, from which a task takes the wider ring.
	MaxError = 0.01
)

// Task is all that devices, the leader and the helper must agree on. It never changes.
type Task struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Variables are those that devices change, sorted by name.
	Variables []Variable `json:"variables"`
	// RingBits is 32 or 64, and the step is 2 to the power of StepExponent.
	RingBits     int `json:"ring_bits"`
	StepExponent int `json:"step_exponent"`
	// Clip bounds the L2 norm of a device's change. A weight above MaxWeight counts as that.
	Clip      float64 `json:"clip"`
	MaxWeight float64 `json:"max_weight"`
	// Uniform counts every weight as the largest.
	Uniform  bool `json:"uniform,omitempty"`
	MinBatch int  `json:"min_batch"`
	MaxBatch int  `json:"max_batch"`
	// MaxStaleness is how many rounds after its own a report may count. With Discount, a
	// device scales its change by 1/√(1+s) if s rounds have closed since its model.
	MaxStaleness int64 `json:"max_staleness"`
	Discount     bool  `json:"discount,omitempty"`
	// Privacy, unless nil, has the helper add noise.
	Privacy *Privacy `json:"privacy,omitempty"`
	// HelperKey is an X25519 key. EnrolmentKey, an Ed25519 one, may be absent.
	HelperKey    Bytes `json:"helper_key"`
	EnrolmentKey Bytes `json:"enrolment_key,omitempty"`
}

// Variable is one of a model's.
type Variable struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
}

// Privacy has the fields of privacy.Settings, which devices do not link.
type Privacy struct {
	NoiseMultiplier   float64 `json:"noise_multiplier"`
	Epsilon           float64 `json:"epsilon"`
	Delta             float64 `json:"delta"`
	MaxParticipations int     `json:"max_participations,omitempty"`
	BLT               *BLT    `json:"blt,omitempty"`
}

// BLT has the fields of privacy.BLT.
type BLT struct {
	Decay         []float64 `json:"decay"`
	Scale         []float64 `json:"scale"`
	MinSeparation int64     `json:"min_separation"`
}

// largestMultiplier bounds the deviation of a batch's noise, over the clip.
func (p *Privacy) largestMultiplier() float64 {
	if p.BLT != nil {
		return float64(correlatedRoom * p.NoiseMultiplier)
	}
	return p.NoiseMultiplier
}

// Bytes is written as base64url with no padding.
type Bytes []byte

var encoding = base64.RawURLEncoding.Strict()

func (b Bytes) String() string { return encoding.EncodeToString(b) }

// MarshalText implements encoding.TextMarshaler.
func (b Bytes) MarshalText() ([]byte, error) { return encoding.AppendEncode(nil, b), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	*b, err = encoding.AppendDecode(nil, text)
	return err
}

// ReadTask reads a task file, however it was saved.
func ReadTask(path string) (*Task, error) {
	data, err := textfile.ReadSmall(path, MaxTaskBytes)
	if err != nil {
		return nil, err
	}
	task, err := ParseTask(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return task, nil
}

// ParseTask refuses a field that it does not know, since that might be a rule to keep.
func ParseTask(data []byte) (*Task, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	var task Task
	decoder := json.NewDecoder(bytes.NewReader([]byte(text)))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&task)
	switch {
	case task.Version > Version:
		return nil, fmt.Errorf("the task has version %d and this Streamer reads up to %d: upgrade Streamer", task.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("it is not a task as `streamer task` writes one: %w", err)
	case decoder.More():
		return nil, errors.New("something follows the task")
	}
	return &task, task.Check()
}

// Fit sets the ring and the step: the finest step that fits 32 bits, unless that rounds too coarsely.
func (t *Task) Fit() error {
	for _, t.RingBits = range []int{32, 64} {
		_, exponent := math.Frexp(t.Clip)
		t.StepExponent = exponent - 32
		for t.StepExponent < exponent && !t.fits() {
			t.StepExponent++
		}
		if t.RoundingError() <= MaxError {
			break
		}
	}
	return t.Check()
}

func (t *Task) fits() bool {
	terms := float64(t.MaxBatch)
	if t.Privacy != nil {
		terms += float64(noiseRoom * t.Privacy.largestMultiplier())
	}
	steps := math.Ldexp(t.Clip, -t.StepExponent)
	return steps <= maxSteps && terms*steps < math.Ldexp(1, t.RingBits-1)
}

// Check says what is impossible in a task.
func (t *Task) Check() error {
	switch {
	case t.Version != Version:
		return fmt.Errorf("the task's version must be %d", Version)
	case len(t.HelperKey) != keySize:
		return errors.New("helper_key is not a key as `streamer helper keygen` prints one")
	case len(t.EnrolmentKey) != 0 && len(t.EnrolmentKey) != ed25519.PublicKeySize:
		return errors.New("enrolment_key is not an Ed25519 public key")
	case t.MinBatch < 2 || t.MinBatch > t.MaxBatch || t.MaxBatch > MaxBatch:
		return fmt.Errorf("a batch must have from 2 to %d reports, and this task's has %d to %d", MaxBatch, t.MinBatch, t.MaxBatch)
	case t.MaxStaleness < 0 || t.MaxStaleness > MaxStaleness:
		return fmt.Errorf("max_staleness must be from 0 to %d", MaxStaleness)
	case !(t.Clip >= 1e-30 && t.Clip <= 1e30):
		return errors.New("clip must be from 1e-30 to 1e30")
	case !(t.MaxWeight > 0 && t.MaxWeight <= 1<<53):
		return errors.New("max_weight must be above 0, and at most 2^53")
	case t.Privacy != nil && !t.Uniform:
		return errors.New("a private task must be uniform, since the sum of weights gets no noise")
	case t.Privacy != nil && !(t.Privacy.NoiseMultiplier > 0 && t.Privacy.NoiseMultiplier <= 1000):
		return errors.New("noise_multiplier must be above 0, and at most 1000")
	case t.RingBits != 32 && t.RingBits != 64:
		return errors.New("ring_bits must be 32 or 64")
	case !t.fits() || t.Bound() < 1:
		return fmt.Errorf("the sum of %d updates and its noise do not fit %d bits with a clip of %g and a step of 2^%d",
			t.MaxBatch, t.RingBits, t.Clip, t.StepExponent)
	}
	return t.checkVariables()
}

func (t *Task) checkVariables() error {
	total := 0.0
	for i, v := range t.Variables {
		if i > 0 && t.Variables[i-1].Name >= v.Name {
			return errors.New("the task's variables must be sorted by name, with none twice")
		}
		if slices.ContainsFunc(v.Shape, func(size int) bool { return size < 0 || size > maxElements }) {
			return fmt.Errorf("the shape of %q is impossible", v.Name)
		}
		length := 1.0
		for _, size := range v.Shape {
			length *= float64(size)
		}
		total += length
	}
	if !(total >= 1 && total <= maxElements) {
		return fmt.Errorf("the task's variables must have from 1 to 2^32 elements, not %g", total)
	}
	if p := t.Privacy; p != nil && p.BLT != nil && total*float64(len(p.BLT.Decay)) > maxBuffered {
		return fmt.Errorf("with blt, the elements times the buffers must be at most 2^27, not %g times %d", total, len(p.BLT.Decay))
	}
	return nil
}

// Len counts the elements.
func (v Variable) Len() int {
	length := 1
	for _, size := range v.Shape {
		length *= size
	}
	return length
}

// Elements counts those of all variables.
func (t *Task) Elements() (count int) {
	for _, v := range t.Variables {
		count += v.Len()
	}
	return count
}

// Bound is the clip in whole steps. It is also how the largest weight is written.
func (t *Task) Bound() int64 { return int64(math.Ldexp(t.Clip, -t.StepExponent)) }

// RoundingError is about the L2 norm of what rounding adds to one update, as a fraction of the clip.
func (t *Task) RoundingError() float64 {
	return 0.29 * math.Sqrt(float64(t.Elements())) * math.Ldexp(1, t.StepExponent) / t.Clip
}

// Digest is a SHA-256 hash.
type Digest = [sha256.Size]byte

// Hash covers what a task says, and not how its file is laid out.
func (t *Task) Hash() Digest {
	f := fields(nil).text("streamer task").number(int64(t.Version)).text(t.Name).number(int64(len(t.Variables)))
	for _, v := range t.Variables {
		f = f.text(v.Name).shape(v.Shape)
	}
	f = f.number(int64(t.RingBits)).number(int64(t.StepExponent)).float(t.Clip).float(t.MaxWeight).flag(t.Uniform)
	f = f.number(int64(t.MinBatch)).number(int64(t.MaxBatch)).number(t.MaxStaleness).flag(t.Discount).flag(t.Privacy != nil)
	if p := t.Privacy; p != nil {
		f = f.float(p.NoiseMultiplier).float(p.Epsilon).float(p.Delta).number(int64(p.MaxParticipations))
		if p.BLT != nil {
			f = f.text("blt").floats(p.BLT.Decay).floats(p.BLT.Scale).number(p.BLT.MinSeparation)
		}
	}
	return sha256.Sum256(f.bytes(t.HelperKey).bytes(t.EnrolmentKey))
}

// fields is what gets hashed or signed. A number is 8 little-endian bytes, and bytes follow their length.
type fields []byte

func (f fields) number(n int64) fields  { return binary.LittleEndian.AppendUint64(f, uint64(n)) }
func (f fields) float(x float64) fields { return f.number(int64(math.Float64bits(x))) }
func (f fields) bytes(b []byte) fields  { return append(f.number(int64(len(b))), b...) }
func (f fields) text(s string) fields   { return f.bytes([]byte(s)) }

func (f fields) flag(set bool) fields {
	if set {
		return f.number(1)
	}
	return f.number(0)
}

func (f fields) floats(list []float64) fields {
	f = f.number(int64(len(list)))
	for _, x := range list {
		f = f.float(x)
	}
	return f
}

func (f fields) shape(shape []int) fields {
	f = f.number(int64(len(shape)))
	for _, size := range shape {
		f = f.number(int64(size))
	}
	return f
}
