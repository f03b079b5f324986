package privacy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAccountMatchesATallyOfEveryDevice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const devices = 12
		var account Account
		var rounds [devices]int
		var spent [devices]float64
		for range rapid.IntRange(1, 30).Draw(t, "rounds") {
			// These multipliers have exact costs, so the order of adding cannot matter.
			s := Settings{NoiseMultiplier: rapid.SampledFrom([]float64{0.5, 1, 4}).Draw(t, "z"), MaxParticipations: rapid.IntRange(0, 5).Draw(t, "cap")}
			before, saved, charge := account, account.Save(), account.Open(s)
			highest := 0.0
			for i := range devices {
				client, capped := []byte(fmt.Sprint(i)), s.MaxParticipations > 0
				require.Equal(t, !capped || rounds[i] < s.MaxParticipations, charge.Admits(client))
				counts := charge.Admits(client) && rapid.Bool().Draw(t, "counts")
				if counts {
					charge.Add(client)
					require.True(t, charge.Admits(client), "a device may send more rows in the same round")
					charge.Add(client)
				}
				if counts && capped {
					rounds[i]++
				}
				if counts || !capped {
					spent[i] += 1 / (s.NoiseMultiplier * s.NoiseMultiplier)
				}
				highest = max(highest, spent[i])
			}
			account = charge.Settle()
			require.Equal(t, saved, before.Save(), "the earlier account is unchanged")
			if rapid.Bool().Draw(t, "restart") {
				var err error
				account, err = LoadAccount(account.Save())
				require.NoError(t, err)
			}
			require.Equal(t, Cost{MuSquared: highest}, account.Spent())
		}
	})
}

func TestAGrowingFleetKeepsFewLayers(t *testing.T) {
	var account Account
	for i := range 4096 {
		charge := account.Open(Settings{NoiseMultiplier: 1, MaxParticipations: 1})
		charge.Add([]byte(fmt.Sprint(i)))
		account = charge.Settle()
		require.LessOrEqual(t, len(account.layers), 12)
	}
	assert.Equal(t, Cost{MuSquared: 1}, account.Spent())
}

func TestAfreshKeepsTheCapAndDropsTheCost(t *testing.T) {
	s := Settings{NoiseMultiplier: 1, MaxParticipations: 1, SelectionDelta: 0.25}
	charge := AccountOf(Cost{MuSquared: 3}).Open(s)
	charge.Add([]byte("a"))
	account := charge.Settle()
	assert.Equal(t, Cost{MuSquared: 4, Delta: 0.25}, account.Spent())
	assert.Zero(t, account.Afresh().Spent())
	assert.False(t, account.Afresh().Open(s).Admits([]byte("a")))
}

func TestLoadAccountRefusesOtherBytes(t *testing.T) {
	saved := Account{}.Save()
	for _, data := range [][]byte{nil, saved[:5], append(saved, 0), append([]byte{2}, saved[1:]...)} {
		_, err := LoadAccount(data)
		assert.ErrorContains(t, err, "damaged or from a newer version")
	}
}
