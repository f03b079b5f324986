package privacy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// published has the parameters of arXiv 2408.08868 for a separation of 400.
func published(separation int64) *BLT {
	return &BLT{
		Decay:         []float64{0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778},
		Scale:         []float64{0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734},
		MinSeparation: separation,
	}
}

func correlated(blt *BLT, participations int) Settings {
	return Settings{NoiseMultiplier: 1, Epsilon: 1000, Delta: 1e-10, MaxParticipations: participations, BLT: blt}
}

// noiseAtEqualPrivacy is what gathers if the whole run has the privacy of one release with multiplier 1.
func noiseAtEqualPrivacy(s Settings, releases int64) float64 {
	return s.GatheredNoise(releases) * math.Sqrt(s.Cost(releases).MuSquared)
}

func TestThePublishedParametersCostWhatIsKnown(t *testing.T) {
	for _, c := range []struct {
		releases, separation                   int64
		participations                         int
		sensitivity, epsilon, blt, independent float64
	}{
		{100, 50, 2, 6.3445317235, 2.0693, 3.71, 10.05},
		{2000, 400, 5, 21.1947718605, 3.9264, 8.51, 70.73},
		{100, 1, 100, 6951.2938599679, 134.9158, 122.81, 71.06},
	} {
		s := correlated(published(c.separation), c.participations)
		assert.InDelta(t, c.sensitivity, s.Cost(c.releases).MuSquared, 1e-9)
		assert.InDelta(t, c.blt, noiseAtEqualPrivacy(s, c.releases), 0.005)
		assert.InDelta(t, c.independent, Settings{NoiseMultiplier: math.Sqrt(float64(c.participations))}.GatheredNoise(c.releases), 0.005)

		s.NoiseMultiplier = 7.379
		var account Account
		for range c.releases {
			account = account.Open(s).Settle()
		}
		assert.InDelta(t, c.epsilon, account.Spent().Epsilon(s.Delta), 5e-5)
		assert.Equal(t, account.Spent(), Account{}.Open(s).Foresee(c.releases))
	}
}

type fixedDraw int64

func (d fixedDraw) next() int64 { return int64(d) }

// noiseFrom gives the noise of one value, through the encrypted buffers, for some draws.
func noiseFrom(blt *BLT, draws []float64) (noise []float64) {
	const grid = 0x1p-44
	earlier := &buffers{blt: blt, length: 1}
	for i, draw := range draws {
		values, next := []float64{0}, earlier.successor(digest{byte(i)})
		perturbCorrelated(values, 0, grid, fixedDraw(draw/grid), earlier, next)
		noise, earlier = append(noise, values[0]), next
	}
	return noise
}

func TestCorrelatedNoiseFollowsItsRecurrence(t *testing.T) {
	assert.InDeltaSlice(t, []float64{1, -2.4996449325, 3.8691886536, -0.7967031937}, noiseFrom(published(1), []float64{1, -2, 3, 0.5}), 1e-10)
}

// interop/fixtures/jax_privacy_blt.py writes the file.
func TestBLTMatchesJaxPrivacy(t *testing.T) {
	data, err := os.ReadFile("testdata/jax_privacy.json")
	require.NoError(t, err)
	var cases []struct {
		Releases       int64
		Participations int `json:"max_participations"`
		BLT            *BLT
		Sensitivity    float64 `json:"sensitivity_squared"`
		Error          float64 `json:"mean_error"`
		Draws, Noise   []float64
	}
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		assert.InEpsilon(t, c.Sensitivity, c.BLT.sensitivitySquared(c.Releases, c.Participations), 1e-9)
		assert.InEpsilon(t, c.Error, c.BLT.gatheredVariance(c.Releases), 1e-9)
		assert.InDeltaSlice(t, c.Noise, noiseFrom(c.BLT, c.Draws), 1e-10)

		fitted, err := FitBLT(c.Releases, c.BLT.MinSeparation, c.Participations)
		require.NoError(t, err)
		s := correlated(fitted, c.Participations)
		require.NoError(t, s.Check())
		assert.True(t, fitted.HasBoundedNoise())
		ratio := noiseAtEqualPrivacy(s, c.Releases) / math.Sqrt(c.Sensitivity*c.Error)
		t.Logf("%d releases: %.4f of the noise of jax-privacy's optimum, with %v", c.Releases, ratio, *fitted)
		assert.Less(t, ratio, 1.01)
	}
}

func TestFittedParametersAreTheSameEverywhereAndNeverWorseThanNone(t *testing.T) {
	fitted, err := FitBLT(100, 50, 2)
	require.NoError(t, err)
	assert.Equal(t, &BLT{[]float64{0.42688, 0.948616, 0.42539, 0.948619}, []float64{0.14463, 0.20669, 0.047847, 0.11036}, 50}, fitted)

	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		releases, separation, participations := 1+random.Int64N(60), 1+random.Int64N(12), 1+random.IntN(70)
		fitted, err := FitBLT(releases, separation, participations)
		require.NoError(t, err)
		require.NoError(t, fitted.check())
		most := min(float64(participations), math.Ceil(float64(releases)/float64(separation)))
		assert.LessOrEqual(t, noiseAtEqualPrivacy(correlated(fitted, participations), releases), math.Sqrt(most*float64(releases+1)/2)*(1+1e-12))
	}
}

// This tries every pattern of participation, also with the buffers lost at some release.
func TestNoDeviceLosesMoreThanTheRunIsCharged(t *testing.T) {
	const releases, separation, participations = 11, 3, 3
	blt := published(separation)
	charged, highest := blt.sensitivitySquared(releases, participations), 0.0
	for pattern := range 1 << releases {
		if pattern&(pattern>>1) != 0 || pattern&(pattern>>2) != 0 || bytes.Count(fmt.Appendf(nil, "%b", pattern), []byte("1")) > participations {
			continue
		}
		for lostAt := range releases {
			buffers, loss := make([]float64, len(blt.Decay)), 0.0
			for i := range releases {
				if i == lostAt {
					clear(buffers)
				}
				counts := float64(pattern >> i & 1)
				loss += math.Pow(counts+blt.recall(buffers), 2)
				blt.remember(buffers, counts)
			}
			highest = max(highest, loss)
		}
	}
	assert.InEpsilon(t, charged, highest, 1e-12)
}

// release noises zeros, and gives the account after it.
func release(t *testing.T, account Account, secret Secret, s Settings, round int64, clip float64, clients ...string) (Account, []float64) {
	charge := account.Open(s)
	for _, client := range clients {
		charge.Add([]byte(client))
	}
	part := Part{Values: make([]float64, 5*noiseBlock), Sensitivity: clip, Share: 1, Correlated: true}
	require.NoError(t, secret.Key("pipeline", round, settingsRule{privacy: s}).For(charge).AddNoise(nil, part))
	return charge.Settle(), part.Values
}

func meanProduct(a, b []float64) (mean float64) {
	for i := range a {
		mean += a[i] * b[i] / float64(len(a))
	}
	return mean
}

func TestLaterNoiseTakesBackEarlierNoiseOnlyWithItsBuffers(t *testing.T) {
	s, secret := correlated(published(1), 5), secretFrom(1)
	account, first := release(t, Account{}, secret, s, 1, 1)
	saved, err := LoadAccount(account.Save())
	require.NoError(t, err)
	_, second := release(t, account, secret, s, 2, 1)
	_, restored := release(t, saved.WithBuffers(account.Buffers()), secret, s, 2, 1)
	assert.Equal(t, second, restored)
	assert.InDelta(t, -0.4996, meanProduct(first, second), 0.04)
	assert.InDelta(t, 1.2496, meanProduct(second, second), 0.06)

	louder := s
	louder.NoiseMultiplier = 1.001
	for name, c := range map[string]struct {
		account  Account
		secret   Secret
		settings Settings
		clip     float64
	}{
		"lost buffers": {saved, secret, s, 1}, "another secret": {account, secretFrom(2), s, 1},
		"another clip": {account, secret, s, 1.001}, "other noise": {account, secret, louder, 1},
	} {
		after, noise := release(t, c.account, c.secret, c.settings, 2, c.clip)
		assert.InDelta(t, 0, meanProduct(first, noise), 0.04, name)
		assert.InDelta(t, 1, meanProduct(noise, noise), 0.06, name)
		assert.Greater(t, after.Spent().MuSquared, 1.24, name)
	}
}

func TestTheBuffersAreEncrypted(t *testing.T) {
	s := correlated(published(1), 5)
	account, noise := release(t, Account{}, secretFrom(1), s, 1, 1)
	grid, _ := s.scale(1, 1)
	assert.NotContains(t, string(account.Buffers()), string(appendFloats(nil, []float64{noise[0] / grid})))
	// In the clear, a value's buffers are equal after one release.
	data := account.Buffers()[buffersHeader:]
	assert.NotEqual(t, data[:8], data[8:16])
}

func TestEqualSumsAfterDifferentHistoriesShareNoDraws(t *testing.T) {
	s, secret := correlated(published(1), 5), secretFrom(1)
	one, _ := release(t, Account{}, secret, s, 1, 1, "a")
	other, _ := release(t, Account{}, secret, s, 1, 1, "a", "b")
	_, afterOne := release(t, one, secret, s, 2, 1, "c")
	_, afterOther := release(t, other, secret, s, 2, 1, "c")
	assert.InDelta(t, 0, meanProduct(afterOne, afterOther), 0.05)
}

func TestADeviceRestsForNoisedReleasesOfItsRun(t *testing.T) {
	s, a := correlated(published(3), 2), []byte("a")
	account, _ := release(t, Account{}, secretFrom(1), s, 1, 1, "a")
	evaluation := s
	evaluation.BLT = nil
	for _, rest := range []int64{2, 1, 0, 0} {
		var err error
		account, err = LoadAccount(account.Open(evaluation).Settle().Save())
		require.NoError(t, err)
		assert.Equal(t, rest, account.Open(s).Rest(a))
		assert.Zero(t, account.Open(s).Rest([]byte("b")))
		assert.Zero(t, account.Open(correlated(published(9), 2)).Rest(a), "other settings start another run")
		account = account.Open(s).Settle()
	}
}
