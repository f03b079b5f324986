package xla

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/backends/xla/internal/device"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/schemas"
)

// The tests in this file need no plugin.

var adam = training.Settings{Optimizer: optimizer.Settings{Name: "adam", LearningRate: new(0.1)}}

type brokenDevice struct{}

func (brokenDevice) Describe() string { return "broken" }

func (brokenDevice) Compile(string) (device.Program, error) { return nil, errors.New("out of\nmemory") }

func broken() *Backend { return &Backend{device: brokenDevice{}} }

func uncompiled(t *testing.T, module string) *Step {
	step, _, err := readStep([]byte(module))
	require.NoError(t, err)
	return step
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	_, err := Open("")
	assert.ErrorContains(t, err, "pip install xla-cpu-pjrt")
	if !device.Built {
		assert.ErrorIs(t, err, ErrNotBuilt)
		assert.ErrorContains(t, err, "-tags xla")
	}
}

func TestAFailureOfXLAFailsTheRound(t *testing.T) {
	median := adam
	median.Aggregate.Method = "median"
	for part, settings := range map[string]training.Settings{"sum": {}, "optimizer": median} {
		_, err := serve(t, must(broken().Rule(settings, nil)), w(0, 0)).try(w(1, 2))
		assert.EqualError(t, err, "XLA failed: out of memory", part)
	}
}

func TestANativeRuleTakesOverButDoesNotFoldRoundsOfXLA(t *testing.T) {
	native := Recognizing(must(training.New(adam)))
	assert.Implements(t, (*executor.Divisible)(nil), native)
	trained := serve(t, native, w(0, 0)).fold(w(1, 2))

	settings := must(broken().Rule(adam, nil)).Settings()
	recorded := must(native.WithSettings(settings))
	assert.Equal(t, settings, recorded.Settings())
	carried := trained.restart(recorded)
	_, err := carried.try(w(3, 4))
	assert.ErrorContains(t, err, "the round ran on XLA (broken), so computing it again needs executor.backend: xla")
	assert.Equal(t, !device.Built, errors.Is(err, ErrNotBuilt))

	assert.Equal(t, trained.fold(w(3, 4)).checkpoint(), carried.restart(native).fold(w(3, 4)).checkpoint())
}

func TestRoundsRecordedWithoutXLAFoldWithoutIt(t *testing.T) {
	native := must(training.New(adam))
	recorded := must(must(broken().Rule(adam, nil)).WithSettings(native.Settings()))
	assert.Equal(t, serve(t, native, w(0, 0)).fold(w(1, 2)).checkpoint(), serve(t, recorded, w(0, 0)).fold(w(1, 2)).checkpoint())
}

func TestRecordedRulesSayWhatTheyLack(t *testing.T) {
	step, other := uncompiled(t, meanStep), uncompiled(t, meanStep+"// another\n")
	settings := string(must(broken().Rule(training.Settings{}, step)).Settings())
	assert.Contains(t, settings, `{"xla":{"version":1,"plugin":"broken","step_sha256":"`+step.hash)
	current := must(broken().Rule(training.Settings{}, other))
	for recorded, want := range map[string]string{
		settings: "a step whose SHA-256 is " + step.hash,
		strings.Replace(settings, `"version":1`, `"version":2`, 1): "version 2 of the backend",
	} {
		_, err := serve(t, must(current.WithSettings([]byte(recorded))), w(0, 0)).try(w(1, 2))
		assert.ErrorContains(t, err, want)
	}
	_, err := current.WithSettings([]byte(strings.Replace(settings, `"plugin"`, `"future"`, 1)))
	assert.ErrorContains(t, err, "from a newer version")
}

func TestPrivacyIsRefused(t *testing.T) {
	_, err := broken().Rule(training.Settings{Privacy: &training.Privacy{}}, nil)
	assert.ErrorContains(t, err, "privacy: the xla backend has no private form")
}

func TestAStepMustFitTheRuleAndTheModel(t *testing.T) {
	step := uncompiled(t, meanStep)
	_, err := broken().Rule(adam, step)
	assert.ErrorContains(t, err, "optimizer: must be left out")
	for _, settings := range []training.Settings{{Partial: true}, {LoRA: "product"}} {
		_, err = broken().Rule(settings, step)
		assert.ErrorContains(t, err, "cannot be used with a StableHLO step")
	}

	rule := must(broken().Rule(training.Settings{}, step))
	_, err = rule.Start(w(1, 2, 3))
	assert.ErrorContains(t, err, `argument 0 is tensor<2xf32>, but the trainable variable in that place by name, "w", is tensor<3xf32>`)
	_, err = rule.Start(schemas.Model{"v": schemas.Scalar(0.0), "w": schemas.Scalar(0.0)})
	assert.ErrorContains(t, err, "exported for 1 trainable variables, but the model has 2")

	var rejection *schemas.Rejection
	_, err = rule.Infer(updateOf(w(1, 2, 3), 1))
	assert.ErrorAs(t, err, &rejection)
	_, err = rule.Infer(updateOf(w(1, 2), 1))
	assert.NoError(t, err)
}

func TestAChangedStepKeepsOnlyAStateThatFits(t *testing.T) {
	ruleWith := func(module string) executor.Rule {
		return must(broken().Rule(training.Settings{}, uncompiled(t, module)))
	}
	s := serve(t, ruleWith(meanStep), w(0, 0))
	kept := stepMemory{[]schemas.Tensor{w(1, 2)["w"]}, 7}
	s.State.(*stepState).memory = kept
	assert.Equal(t, kept, s.restart(ruleWith(meanStep+"// tuned\n")).State.(*stepState).memory)

	const stateless = "func.func @main(%0: tensor<2xf32>, %1: tensor<2xf64>, %2: tensor<i32>, %3: tensor<i32>) -> tensor<2xf32> {"
	assert.Empty(t, s.restart(ruleWith(stateless)).State.(*stepState).memory.tensors)

	const counting = "func.func @main(%0: tensor<2xf32>, %1: tensor<2xf32>, %2: tensor<ui32>, %3: tensor<i32>, %4: tensor<i32>) -> (tensor<2xf32>, tensor<ui32>) {"
	_, err := ruleWith(counting).Restore(s.checkpoint())
	assert.ErrorContains(t, err, "is [tensor<2xf32>], but this step keeps [tensor<ui32>]")

	for key, want := range map[string]string{"version": "has version 2", "state": "damaged"} {
		saved := s.checkpoint().(map[string]any)
		saved[memoryKey].(map[string]any)[key] = int64(2)
		_, err = s.rule.Restore(saved)
		assert.ErrorContains(t, err, want)
	}
}

func TestAReshapedModelNeedsAStepThatFitsIt(t *testing.T) {
	s := serve(t, must(broken().Rule(training.Settings{}, uncompiled(t, meanStep))), w(0, 0))
	s.State.(*stepState).memory = stepMemory{[]schemas.Tensor{w(1, 2)["w"]}, 7}
	saved := s.State.(executor.Reshapable).SaveReshaped([]string{"w"}, w(1, 2, 3))
	_, err := s.rule.Restore(saved)
	assert.ErrorContains(t, err, "tensor<3xf32>")
	wider := must(broken().Rule(training.Settings{}, uncompiled(t, strings.ReplaceAll(meanStep, "<2x", "<3x"))))
	assert.Equal(t, stepMemory{tensors: []schemas.Tensor{w(0, 0, 0)["w"]}}, must(wider.Restore(saved)).(*stepState).memory)
}

func TestGradientsAreReadFromTheTrainingState(t *testing.T) {
	noting := must(training.New(training.Settings{}, training.WithOptimizer(gradientNoter{})))
	s := serve(t, noting, w(5, 5)).fold(w(1, 2))
	trainable, gradients, err := readNoted(s.State)
	require.NoError(t, err)
	assert.Equal(t, w(5, 5), trainable)
	assert.Equal(t, []float64{4, 3}, gradients["w"].Floats())

	s.State = must(must(training.New(training.Settings{})).Restore(saveWith(s.State, w(8, 9))))
	assert.Equal(t, []float64{8, 9}, s.floats("w"))
	assert.Empty(t, s.State.Save().(map[string]any)["slots"])
}

func TestStepsThatCannotServeAreRefused(t *testing.T) {
	changed := func(old, replacement string) string { return strings.Replace(meanStep, old, replacement, 1) }
	for module, want := range map[string]string{
		"":                                   "not StableHLO text",
		"ML\xefR\x0d":                        "bytecode",
		"func.func @main(%0: tensor<2xf32>,": "ends within the signature",
		"func.func @main() {":                "0 arguments and 0 results",
		changed(", %round: tensor<i64>", ""): "keep_unused=True",
		changed("%w: tensor<2x", "%w: tensor<?x"):                 "argument 0 of @main (%w: tensor<?xf32>) is not a tensor",
		changed("%w: tensor<2x", "%w: tensor<99999999x99999999x"): "at most 16 GiB",
		changed("%sum: tensor<2xf32>", "%sum: tensor<2xi1>"):      "argument 2 of @main (%sum: tensor<2xi1>)",
		changed("%g: tensor<2xf32>", "%g: tensor<3xf32>"):         "argument 1 of @main is tensor<3xf32>",
		changed("%step: tensor<i32>", "%step: tensor<f32>"):       "argument 3 of @main is tensor<f32>",
		changed("-> (tensor<2xf32>", "-> (tensor<2xf64>"):         "result 0 of @main is tensor<2xf64>, but must be tensor<2xf32>",
	} {
		_, _, err := readStep([]byte(module))
		assert.ErrorContains(t, err, want)
	}
}

func TestAStepReadsTheSameHoweverItWasSaved(t *testing.T) {
	assert.Equal(t, uncompiled(t, meanStep), uncompiled(t, "\ufeff"+strings.ReplaceAll(meanStep, "\n", "\r\n")))
}
