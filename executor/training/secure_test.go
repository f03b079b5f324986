package training

import (
	"crypto/ecdh"
	"crypto/hpke"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// maskedServer plays the devices and the helper of a secure rule.
type maskedServer struct {
	*server
	sealer *masking.Sealer
	key    hpke.PrivateKey
	// masks is the sum of those of the updates that have been made for the next round.
	masks masking.Vector
}

// unmasking gives its forms the masks, as a pipeline does.
type unmasking struct {
	*Rule
	of *maskedServer
}

func (u unmasking) Form(state executor.State, round int64) (executor.Form, error) {
	form, err := u.Rule.Form(state, round)
	if err == nil {
		form.(masking.Form).Unmask(u.of.masks.Data)
		u.of.masks = u.of.sealer.NewVector()
	}
	return form, err
}

func newTaskFor(settings Settings, model schemas.Model) (task []byte, key hpke.PrivateKey, err error) {
	rule, err := New(settings)
	if err != nil {
		return nil, nil, err
	}
	key = must(hpke.DHKEM(ecdh.X25519()).GenerateKey())
	task, err = rule.NewTask(Task{Name: "t", Model: model.Specs(), Min: 2, Goal: 10, HelperKey: masking.Bytes(key.PublicKey().Bytes()).String()})
	return task, key, err
}

func serveMasked(t *testing.T, settings Settings, model schemas.Model, ringBits int) *maskedServer {
	task, key, err := newTaskFor(settings, model)
	require.NoError(t, err)
	settings.Secure = []byte(strings.Replace(string(task), `"ring_bits": 32`, fmt.Sprint(`"ring_bits": `, ringBits), 1))
	s := &maskedServer{server: serve(t, settings, model), sealer: masking.NewSealer(must(masking.ParseTask(settings.Secure))), key: key}
	s.rule, s.masks = unmasking{s.rule.(*Rule), s}, s.sealer.NewVector()
	return s
}

func (s *maskedServer) mask(change []float64, weight float64) sent {
	vector := must(s.sealer.Encode(change, weight, 0))
	report := must(s.sealer.Mask(vector, "a", s.number+1, masking.Digest{}, nil))
	s.masks.AddMask(must(s.sealer.Open(report, s.key)))
	word := map[int]schemas.DType{32: schemas.Uint32, 64: schemas.Uint64}[s.sealer.RingBits]
	update := send(schemas.Model{masking.Column: {DType: word, Shape: []int{s.sealer.Words()}, Data: vector.Data}}).from("a")
	update.Round, update.UpdateID = report.Round, []byte(report.Sealed.String())
	return update
}

func secureSettings() Settings {
	return Settings{Aggregate: Aggregate{Clip: &Bound{Norm: 2}, MaxWeight: new(8.0)}}
}

func TestASecureRoundEqualsAPlainOneWithinTheRoundingError(t *testing.T) {
	const length = 5000
	for _, updates := range []string{values, deltas, gradients} {
		for ringBits, step := range map[int]optimizer.Settings{32: {}, 64: {Name: "sgd", Momentum: new(0.9)}} {
			settings, random := secureSettings(), rand.New(rand.NewPCG(1, 0))
			settings.Updates, settings.Optimizer = updates, step
			settings.Variables = []Variable{{Match: "steps", Sync: schemas.SynchronizationNone}}
			model := schemas.Model{"steps": schemas.NewTensor([]int64{7}), "w": randomFloats[float64](random, length)}
			plain, secure := serve(t, settings, model), serveMasked(t, settings, model, ringBits)
			for range 3 {
				var clear, masked []sent
				for device := range 10 {
					change, sentInClear := make([]float64, length), plain.w()
					for j := range change {
						change[j] = random.NormFloat64() * float64(device) / 200
						sentInClear[j] = map[string]float64{values: sentInClear[j] + change[j], deltas: change[j], gradients: -change[j]}[updates]
					}
					clear = append(clear, w(f64(sentInClear...)).times(float64(device)))
					masked = append(masked, secure.mask(change, float64(device)).on(int32(device%3)))
				}
				plain.round(clear...)
				secure.round(masked...)
			}
			require.Empty(t, secure.rejections)
			assert.InDeltaSlice(t, plain.w(), secure.w(), 1e-6, updates)
			assert.NotEqual(t, model["w"], secure.get("w"))
			assert.Equal(t, model["steps"], secure.get("steps"))
			assert.InDelta(t, plain.Stats["weight"], secure.Stats["weight"], 1e-6)
		}
	}
}

func TestAMaskedVariableThatIsNotTrainedTakesTheMean(t *testing.T) {
	settings := secureSettings()
	settings.Optimizer.LearningRate, settings.Variables = new(0.5), []Variable{{Match: "mean", Trainable: new(false)}}
	s := serveMasked(t, settings, schemas.Model{"mean": f64(10), "w": f64(10)}, 32)
	s.round(s.mask([]float64{1, 1}, 2), s.mask([]float64{0, 0}, 6))
	assert.InDeltaSlice(t, []float64{10.25, 10.125}, append(s.get("mean").Floats(), s.w()...), 1e-6)
}

func TestASumThatHonestDevicesCannotGiveIsSkipped(t *testing.T) {
	for name, spoil := range map[string]func(masking.Vector){
		"another mask":      func(v masking.Vector) { v.AddMask(masking.Seed{}) },
		"past the clip":     func(v masking.Vector) { v.Set(0, v.At(0)+1<<30) },
		"a negative weight": func(v masking.Vector) { v.Set(2, v.At(2)-1<<30) },
	} {
		s := serveMasked(t, secureSettings(), schemas.Model{"w": f64(1, 2)}, 32)
		sound, spoiled := s.mask([]float64{1, 0}, 8), s.mask([]float64{0, 1}, 8)
		spoil(s.sealer.VectorOf(spoiled.Variables[0].Data))
		s.round(sound, spoiled)
		assert.Equal(t, SkippedImplausible, s.Stats["skipped"], name)
		assert.Equal(t, []float64{1, 2}, s.w())
	}
}

func TestASecureRuleRejectsWhatIsNotMasked(t *testing.T) {
	s := serveMasked(t, secureSettings(), schemas.Model{"w": f32(1, 2)}, 32)
	change := []float64{1, 0}
	short, unsealed := s.mask(change, 1), s.mask(change, 1)
	short.Variables[0].Data, unsealed.UpdateID = short.Variables[0].Data[4:], []byte("upload-1")
	s.round(w(f32(1, 2)), s.mask(change, 1).times(3), s.mask(change, 1).measuring(map[string]float64{"loss": 1}), short, unsealed)
	require.Len(t, s.rejections, 5)
	for i, want := range []string{"in the clear", "no weight", "no metrics", "7 words", "not a sealed seed"} {
		assert.Contains(t, s.rejections[i].Detail, want)
	}
}

func TestSettingsThatNeedToSeeUpdatesHaveNoTask(t *testing.T) {
	model := schemas.Model{"w": f32(1)}
	for want, change := range map[string]func(*Settings){
		"median needs to see each update":  func(s *Settings) { s.Aggregate.Method = methodMedian },
		"aggregate.zero: needs to see":     func(s *Settings) { s.Aggregate.Zero = &Bound{Norm: 1} },
		"adaptive: needs to see":           func(s *Settings) { s.Aggregate.Clip.Adaptive = true },
		"aggregate.clip: is required":      func(s *Settings) { s.Aggregate.Clip = nil },
		"max_weight: is required":          func(s *Settings) { s.Aggregate.MaxWeight = nil },
		"on_read needs to see each update": func(s *Settings) { s.Variables = []Variable{{Match: "w", Sync: schemas.SynchronizationOnRead}} },
	} {
		settings := secureSettings()
		change(&settings)
		_, _, err := newTaskFor(settings, model)
		assert.ErrorContains(t, err, want)
	}
	_, _, err := newTaskFor(secureSettings(), schemas.Model{"steps": schemas.NewTensor([]int64{1})})
	assert.ErrorContains(t, err, "only floating-point variables can be masked")
}

func TestSettingsMustBeThoseOfTheTask(t *testing.T) {
	settings, model := secureSettings(), schemas.Model{"w": f32(1)}
	settings.Secure, _, _ = newTaskFor(settings, model)
	rule := must(New(settings))
	assert.Equal(t, rule.Settings(), must(must(New(Settings{})).WithSettings(slices.Clone(rule.Settings()))).Settings())
	assert.NoError(t, rule.CheckTask(Task{Model: model.Specs(), Min: 2, Goal: 10}))
	assert.ErrorContains(t, rule.CheckTask(Task{Model: model.Specs(), Min: 2, Goal: 11}), "has max_batch 10, but the settings give 11")
	_, err := rule.Start(schemas.Model{"w": f32(1, 2)})
	assert.ErrorContains(t, err, "has variables")
	settings.Aggregate.Clip.Norm = 3
	_, err = New(settings)
	assert.ErrorContains(t, err, "has clip 2, but the settings give 3")
}
