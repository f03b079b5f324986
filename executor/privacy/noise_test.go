package privacy

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/executor"
)

// settingsRule is as much of a rule as a key needs.
type settingsRule struct {
	executor.Rule
	privacy Settings
}

func (r settingsRule) Privacy() *Settings { return &r.privacy }

func (r settingsRule) Settings() []byte {
	s := r.privacy
	return fmt.Appendf(nil, "%v", struct{ a, b, c, d, e any }{s.NoiseMultiplier, s.Epsilon, s.Delta, s.MaxParticipations, s.SelectionDelta})
}

func secretFrom(fill byte) Secret {
	secret, _ := NewSecret(bytes.Repeat([]byte{fill}, MinSecretSize))
	return secret
}

func keyFor(s Settings) Key { return secretFrom(1).Key("pipeline", 1, settingsRule{privacy: s}) }

func whole(values []float64) Part { return Part{Values: values, Sensitivity: 1, Share: 1} }

func noised(t testing.TB, key Key, values ...float64) []float64 {
	values = slices.Clone(values)
	require.NoError(t, key.AddNoise(nil, whole(values)))
	return values
}

func TestNoiseIsNormalWithTheStatedDeviation(t *testing.T) {
	const n = 400_000
	s := Settings{NoiseMultiplier: 1.3, Epsilon: 1, Delta: 1e-5}
	parts := []Part{
		{Values: slices.Repeat([]float64{0.1}, n), Sensitivity: 0.02, Share: 0.25},
		{Values: slices.Repeat([]float64{0.1}, n), Sensitivity: 7e9, Share: 0.75},
	}
	require.NoError(t, keyFor(s).AddNoise(nil, parts...))
	for _, part := range parts {
		sigma := 1.3 * part.Sensitivity / math.Sqrt(part.Share)
		assert.Greater(t, s.Deviation(part.Sensitivity, part.Share), sigma)
		assert.InEpsilon(t, sigma, s.Deviation(part.Sensitivity, part.Share), 1e-6)
		var variance, neighbours, blocksApart, farthest float64
		x := part.Values
		for i := range x {
			x[i] = (x[i] - 0.1) / sigma
		}
		for i := range x {
			variance, neighbours, blocksApart = variance+x[i]*x[i]/n, neighbours+x[i]*x[(i+1)%n]/n, blocksApart+x[i]*x[(i+noiseBlock)%n]/n
		}
		assert.InDelta(t, 1, variance, 4*math.Sqrt(2.0/n))
		assert.InDelta(t, 0, neighbours, 4/math.Sqrt(n))
		assert.InDelta(t, 0, blocksApart, 4/math.Sqrt(n))
		slices.Sort(x)
		for i := range x {
			farthest = max(farthest, math.Abs(math.Erfc(-x[i]/math.Sqrt2)/2-float64(i)/n))
		}
		assert.Less(t, farthest, 1.95/math.Sqrt(n), "Kolmogorov-Smirnov at 0.1%")
	}
}

func TestSamplerGivesEachIntegerItsExactChance(t *testing.T) {
	const n, width, reach = 2_000_000, 3, 180
	sigma, counts, s := float64(width*stripsPerSigma), map[int64]float64{}, newSampler(digest{7}, width)
	for range n {
		counts[s.next()]++
	}
	chiSquared := 0.0
	for x := int64(-reach); x <= reach; x++ {
		expected := n * math.Exp(-float64(x*x)/(2*sigma*sigma)) / (sigma * math.Sqrt(2*math.Pi))
		chiSquared += (counts[x] - expected) * (counts[x] - expected) / expected
	}
	assert.InDelta(t, 2*reach, chiSquared, 4*math.Sqrt(4*reach))
}

func TestKeepingAPointHasItsExactChance(t *testing.T) {
	const n, width = 200_000, 1000
	s := newSampler(digest{8}, width)
	for _, c := range []struct{ strip, offset uint64 }{{0, 0}, {16, 500}, {100, 250}, {strips - 1, width - 1}} {
		kept, f := 0.0, float64(c.offset)/width
		for range n {
			if s.keeps(c.strip, c.offset) {
				kept++
			}
		}
		chance := math.Exp(-f * (f + 2*float64(c.strip)) / spread)
		assert.InDelta(t, chance, kept/n, 4*math.Sqrt(chance*(1-chance)/n), "%+v", c)
	}
}

func TestStripTableReachesTheFarTail(t *testing.T) {
	ends := table().ends
	require.Equal(t, fraction{math.MaxUint64, math.MaxUint64, math.MaxUint64}, ends[strips-1])
	beyond := func(k int) float64 {
		return float64(^ends[k][0])*0x1p-64 + float64(^ends[k][1])*0x1p-128 + float64(^ends[k][2])*0x1p-192
	}
	for k := 1; k < 230; k++ {
		require.InEpsilon(t, (1-beyond(0))*math.Exp(-float64(k*k)/spread), beyond(k-1)-beyond(k), 1e-9, "strip %d", k)
		require.Equal(t, uint64(k), table().find(ends[k]))
	}
}

// Ledgers hold digests of these bits, so they may change only with ArithmeticVersion.
func TestNoiseHasTheSameBitsEverywhere(t *testing.T) {
	assert.Equal(t, []float64{2.035326833273814, -0.6411559720937134, -1.5423542106375976}, noised(t, keyFor(usual), 0, 0.1, -3))
}

func TestThreadsDoNotChangeTheNoise(t *testing.T) {
	values := make([]float64, 5*noiseBlock+3)
	want := noised(t, keyFor(usual), values...)
	backward := func(tasks int, do func(int) error) error {
		var group errgroup.Group
		for task := tasks - 1; task >= 0; task-- {
			group.Go(func() error { return do(task) })
		}
		return group.Wait()
	}
	require.NoError(t, keyFor(usual).AddNoise(backward, whole(values)))
	assert.Equal(t, want, values)
}

func TestEveryInputChangesAllOfTheNoise(t *testing.T) {
	rule, other := settingsRule{privacy: usual}, settingsRule{privacy: Settings{NoiseMultiplier: 1, Epsilon: 7, Delta: 1e-5}}
	zeros := func() []float64 { return make([]float64, 2*noiseBlock) }
	first := func(key Key, parts ...Part) float64 {
		require.NoError(t, key.AddNoise(nil, parts...))
		return parts[0].Values[0]
	}
	nudged, labelled := zeros(), whole(zeros())
	nudged[len(nudged)-1], labelled.Label = 1e-300, []byte("keys")
	half := func(x float64) Part { return Part{Values: []float64{x}, Sensitivity: 1, Share: 0.5} }
	all := []float64{
		first(keyFor(usual), whole(zeros())),
		first(keyFor(usual), whole(nudged)),
		first(keyFor(usual), labelled),
		first(keyFor(usual), half(0), half(0)),
		first(keyFor(usual), half(0), half(1)),
		first(secretFrom(2).Key("pipeline", 1, rule), whole(zeros())),
		first(secretFrom(1).For([]byte("trial")).Key("pipeline", 1, rule), whole(zeros())),
		first(secretFrom(1).Key("another", 1, rule), whole(zeros())),
		first(secretFrom(1).Key("pipeline", 2, rule), whole(zeros())),
		first(secretFrom(1).Key("pipeline", 1, other), whole(zeros())),
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(all))), len(all))
}

func TestLowBitsOfAValueDoNotSurvive(t *testing.T) {
	grid, _ := usual.scale(1, 1)
	for _, x := range noised(t, keyFor(usual), slices.Repeat([]float64{0.1, 1e-200, math.Pi, -1e300}, 100)...) {
		require.Zero(t, math.Mod(x, grid))
	}
}

func TestAddNoiseRefusesWhatItCannotHide(t *testing.T) {
	key := keyFor(usual)
	assert.ErrorContains(t, Key{}.AddNoise(nil, whole(nil)), "privacy.secret_file")
	assert.ErrorContains(t, key.AddNoise(nil, whole(nil), whole(nil)), "add up to 2")
	assert.ErrorContains(t, key.AddNoise(nil, Part{Share: 1}), "sensitivity of 0")
	assert.ErrorContains(t, key.AddNoise(nil, whole([]float64{math.Inf(1)})), "not finite")
}

func TestQuantumIsAPowerOfTwoThatSumsExactly(t *testing.T) {
	for _, bound := range []float64{1e-30, 0.1, 1, 3, 1e30} {
		mantissa, _ := math.Frexp(Quantum(bound))
		assert.Equal(t, 0.5, mantissa)
		assert.Less(t, bound/Quantum(bound)*MaxTerms, 0x1p53)
		assert.GreaterOrEqual(t, bound/Quantum(bound), 0x1p27)
	}
}

func TestASecretNeverPrints(t *testing.T) {
	show := func(secret Secret) string {
		return fmt.Sprintf("%v %+v %#v", secret, secret, secret.Key("", 1, settingsRule{privacy: usual}))
	}
	assert.Equal(t, show(secretFrom(1)), show(secretFrom(2)))
	assert.NotEqual(t, secretFrom(1).Fingerprint(), secretFrom(2).Fingerprint())
	_, err := NewSecret([]byte("password"))
	assert.ErrorContains(t, err, "at least 32 random bytes")
}

func BenchmarkAddNoise(b *testing.B) {
	values, key := make([]float64, 1<<20), keyFor(usual)
	for b.Loop() {
		require.NoError(b, key.AddNoise(nil, whole(values)))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(values)), "ns/value")
}
