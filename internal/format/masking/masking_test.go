package masking

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hpke"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func newTask(t testing.TB, elements, batch int) (*Task, hpke.PrivateKey) {
	key, err := hpke.DHKEM(ecdh.X25519()).GenerateKey()
	require.NoError(t, err)
	task := &Task{
		Version: Version, Name: "t", Variables: []Variable{{"w", []int{elements}}}, Clip: 3, MaxWeight: 10,
		MinBatch: 2, MaxBatch: batch, HelperKey: key.PublicKey().Bytes(),
	}
	require.NoError(t, task.Fit())
	return task, key
}

func TestTheMaskOfAKnownSeed(t *testing.T) {
	v := Vector{Data: make([]byte, 16)}
	v.AddMask(Seed{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
	for i, want := range []uint32{926654918, 2187038599, 1652641647, 2044250273} {
		assert.Equal(t, want, uint32(v.At(i)))
	}
}

func TestTheRingWidensOnlyWhenRoundingWouldPassOnePercent(t *testing.T) {
	for _, c := range []struct{ elements, batch, bits int }{{1e5, 100, 32}, {1e8, 1000, 32}, {1e8, 100_000, 64}} {
		task, _ := newTask(t, c.elements, c.batch)
		assert.Equal(t, c.bits, task.RingBits)
		assert.Less(t, task.RoundingError(), MaxError)
		task.StepExponent--
		assert.ErrorContains(t, task.Check(), "do not fit", "the step is the finest that does")
	}
}

func TestMaskedUpdatesAddUpToTheirWeightedMean(t *testing.T) {
	const elements, batch = 10_001, 20
	for _, ring := range []int{32, 64} {
		task, key := newTask(t, elements, batch)
		task.RingBits = ring
		sealer, random := NewSealer(task), rand.New(rand.NewPCG(1, 0))
		sum, masks, want, weights := task.NewVector(), task.NewVector(), make([]float64, elements), 0.0
		for device := range batch {
			change, squares := make([]float64, elements), 0.0
			for i := range change {
				change[i] = random.NormFloat64() * float64(device) / 300
				squares += change[i] * change[i]
			}
			weight := min(float64(device), task.MaxWeight)
			for i, x := range change {
				want[i] += weight * x * min(1, task.Clip/math.Sqrt(squares))
			}
			weights += weight
			v, err := task.Encode(change, float64(device), 0)
			require.NoError(t, err)
			report, err := sealer.Mask(v, "a", 1, Digest{}, nil)
			require.NoError(t, err)
			seed, err := sealer.Open(report, key)
			require.NoError(t, err)
			sum.Add(v.Data)
			masks.AddMask(seed)
		}
		_, _, plausible := task.Decode(sum, batch)
		assert.False(t, plausible, "it is still masked")
		for i := range task.Words() {
			sum.Set(i, sum.At(i)-masks.At(i))
		}
		got, shares, plausible := task.Decode(sum, batch)
		require.True(t, plausible)
		squares := 0.0
		for i := range got {
			off := got[i]/shares - want[i]/weights
			squares += off * off
		}
		assert.Less(t, math.Sqrt(squares), task.RoundingError()*task.Clip)
	}
}

func TestRoundingNeverTakesAnUpdatePastTheClip(t *testing.T) {
	task, _ := newTask(t, 1000, 2)
	for _, task.StepExponent = range []int{1, -4, -10, task.StepExponent} {
		for _, change := range [][]float64{slices.Repeat([]float64{5}, 1000), append(make([]float64, 999), -1e30)} {
			v, err := task.Encode(change, 10, 0)
			require.NoError(t, err)
			var squares int64
			for i := range change {
				squares += v.At(i) * v.At(i)
			}
			assert.LessOrEqual(t, squares, task.Bound()*task.Bound())
		}
	}
	_, err := task.Encode(append(make([]float64, 999), math.NaN()), 1, 0)
	assert.ErrorContains(t, err, "not finite")
}

func TestASealOpensOnlyForWhatItWasMadeFor(t *testing.T) {
	task, key := newTask(t, 1, 2)
	public, authority, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	task.EnrolmentKey = Bytes(public)
	sealer, enrolment := NewSealer(task), Enrol(authority, "a")
	report, err := sealer.Mask(task.NewVector(), "a", 7, Digest{1}, &enrolment)
	require.NoError(t, err)
	_, err = sealer.Open(report, key)
	require.NoError(t, err)

	changed := []Report{{Bytes("b"), 7, report.Sealed}, {report.Client, 8, report.Sealed}, {report.Client, 7, report.Sealed[1:]}}
	for at := range report.Sealed {
		changed = append(changed, Report{report.Client, 7, slices.Clone(report.Sealed)})
		changed[len(changed)-1].Sealed[at] ^= 0x80
	}
	for _, other := range changed {
		_, err = sealer.Open(other, key)
		assert.ErrorIs(t, err, ErrSeal)
	}
	otherTask := *task
	otherTask.MinBatch++
	_, err = NewSealer(&otherTask).Open(report, key)
	assert.ErrorIs(t, err, ErrSeal)

	_, err = sealer.Mask(task.NewVector(), "b", 7, Digest{}, &enrolment)
	assert.ErrorContains(t, err, "not for this client id")
	// A leader can seal for the task, but has only an enrolment key of its own.
	ownPublic, own, _ := ed25519.GenerateKey(nil)
	forger, invented := *sealer, Enrol(own, "b")
	otherTask = *task
	otherTask.EnrolmentKey = Bytes(ownPublic)
	forger.Task = &otherTask
	report, err = forger.Mask(task.NewVector(), "b", 7, Digest{}, &invented)
	require.NoError(t, err)
	_, err = sealer.Open(report, key)
	assert.ErrorIs(t, err, ErrEnrolment)
}

func TestAReportHasOneUpdateID(t *testing.T) {
	task, _ := newTask(t, 1, 2)
	report, err := NewSealer(task).Mask(task.NewVector(), "a", 1, Digest{}, nil)
	require.NoError(t, err)
	id := report.Sealed.String()
	got, err := task.ReportOf(&schemas.Update{ClientID: []byte("a"), Round: 1, UpdateID: []byte(id)})
	require.NoError(t, err)
	assert.Equal(t, report, got)
	for _, other := range []string{"", id + "\n", id + "=", id[:len(id)-1] + "\n", id[:len(id)-1] + string(id[len(id)-1]+1)} {
		_, err = task.ReportOf(&schemas.Update{ClientID: []byte("a"), Round: 1, UpdateID: []byte(other)})
		assert.ErrorIs(t, err, ErrNoReport)
	}
}

func TestATaskIsTheSameHoweverItsFileWasSaved(t *testing.T) {
	task, _ := newTask(t, 4, 2)
	data, err := json.MarshalIndent(task, "", "\t")
	require.NoError(t, err)
	read, err := ParseTask([]byte("\ufeff" + strings.ReplaceAll(strings.Replace(string(data), `"clip": 3`, `"clip": 3.0`, 1), "\n", "\r\n")))
	require.NoError(t, err)
	assert.Equal(t, task.Hash(), read.Hash())
	_, err = ParseTask([]byte(strings.Replace(string(data), `"clip"`, `"rule": 1, "clip"`, 1)))
	assert.ErrorContains(t, err, "unknown field")
}

func FuzzParseTask(f *testing.F) {
	task, _ := newTask(f, 4, 2)
	data, _ := json.Marshal(task)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if task, err := ParseTask(data); err == nil {
			assert.Positive(t, task.Bound())
			assert.Greater(t, task.VectorBytes(), 20)
		}
	})
}
