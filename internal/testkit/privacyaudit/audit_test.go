package privacyaudit

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// multiplier is low, since a large loss takes few samples to measure.
const multiplier = 0.5

// shape says how one run gives many samples: each canary gives one in each release. With one
// canary, the two inputs differ in one device. More have a coordinate or a group each.
type shape struct{ canaries, releases int }

func (s shape) String() string { return fmt.Sprintf("%dx%d", s.canaries, s.releases) }

func isLong() bool { return os.Getenv("STREAMER_AUDIT") == "long" }

// sizes has the shapes of the quick audit and of the long one.
type sizes struct{ quick, long []shape }

var usualSizes = sizes{quick: []shape{{100, 15}}, long: []shape{{1, 2000}, {200, 100}}}

func (s sizes) chosen() []shape {
	if isLong() {
		return s.long
	}
	return s.quick
}

// auditCase is a mechanism, and a canary that does all it can to be seen in it.
type auditCase struct {
	name  string
	sizes sizes
	// prepare may run pipelines, to fit the experiment to the runner's noise.
	prepare func(*runner, shape) experiment
	// weak is set if the scores show too little of the canary to catch a halved noise.
	weak bool
	// slow leaves topics to the long audit.
	slow bool
}

func (c auditCase) routes() []route {
	if c.slow && !isLong() {
		return []route{fromFile}
	}
	return []route{fromFile, fromTopic}
}

type experiment struct {
	// settings is YAML, and overrides are as for --set.
	settings  string
	overrides []string
	// rows gives the input with the canaries, or the one in which they add zero.
	rows func(s shape, with bool) []row
	// scores gives the samples in a run's releases. They must be independent and alike.
	scores func(s shape, releases []any) []float64
	// wholeRun is set if a sample draws on every release, and not on one.
	wholeRun bool
	// notGaussian leaves only the bound for any mechanism.
	notGaussian bool
}

// finding sets an attack's error rates beside the ε that the pipeline released.
type finding struct {
	errorRates
	stated      float64
	notGaussian bool
}

func (f finding) String() string {
	if f.notGaussian {
		return fmt.Sprintf("ε ≥ %.2f as any mechanism; stated %.2f", f.anyEpsilon(), f.stated)
	}
	return fmt.Sprintf("ε ≥ %.2f as a Gaussian mechanism, and ≥ %.2f as any; stated %.2f", f.gaussianEpsilon(), f.anyEpsilon(), f.stated)
}

func (f finding) bound() float64 {
	if f.notGaussian {
		return f.anyEpsilon()
	}
	return max(f.gaussianEpsilon(), f.anyEpsilon())
}

// audit chooses an attack on one pair of runs, and measures it on another.
func (r *runner) audit(e experiment, s shape) (found finding) {
	sample := func(s shape, with bool) []float64 {
		releases := r.run(e.settings, e.overrides, e.rows(s, with))
		require.NotEmpty(r, releases)
		covering := releases[0]
		if e.wholeRun {
			covering = releases[len(releases)-1]
		}
		found.stated = r.leaf(covering, "stats/epsilon").(float64)
		return e.scores(s, releases)
	}
	practice := shape{s.canaries, (s.releases + 3) / 4}
	strength := errorRates.mu
	if e.notGaussian {
		strength, found.notGaussian = errorRates.anyEpsilon, true
	}
	chosen := bestAttack(scores{sample(practice, true), sample(practice, false)}, strength)
	found.errorRates = chosen.rates(scores{sample(s, true), sample(s, false)})
	return found
}

func newRunner(t *testing.T, route route, multiplier float64) *runner {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("STREAMER_AUDIT_SEED"), "1"), 10, 32)
	require.NoError(t, err)
	return &runner{T: t, route: route, multiplier: multiplier, seed: seed << 32}
}

func TestAudit(t *testing.T) {
	for _, c := range cases {
		for _, route := range c.routes() {
			for _, shape := range c.sizes.chosen() {
				t.Run(fmt.Sprintf("%s/%s/%v", c.name, route, shape), func(t *testing.T) { auditBothWays(t, c, route, shape) })
			}
		}
	}
}

// auditBothWays also runs the pipeline with half the noise that it stated, to show that the audit could have failed.
func auditBothWays(t *testing.T, c auditCase, route route, shape shape) {
	r := newRunner(t, route, multiplier)
	honest := r.audit(c.prepare(r, shape), shape)
	t.Log(honest)
	require.LessOrEqual(t, honest.bound(), honest.stated, "violation: %s leaks more than stats/epsilon says", c.name)
	if c.weak || (route == fromTopic && !isLong()) {
		return
	}
	r.multiplier /= 2
	halved := r.audit(c.prepare(r, shape), shape)
	halved.stated = honest.stated
	t.Log("with half the noise,", halved)
	assert.Greater(t, halved.bound(), honest.stated, "the audit is too weak to catch a halved noise")
}

func TestTwoValuesOfADeviceDifferByTwiceTheSensitivity(t *testing.T) {
	r, size := newRunner(t, fromFile, multiplier), usualSizes.quick[0]
	opposed := training(r, size)
	opposed.rows = func(s shape, with bool) []row {
		if with {
			return updates(s, huge)
		}
		return updates(s, -huge)
	}
	found := r.audit(opposed, size)
	t.Log(found)
	assert.Greater(t, found.bound(), found.stated)
	assert.Less(t, found.bound(), epsilonOf(2/multiplier))
}
