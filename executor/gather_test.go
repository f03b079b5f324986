package executor

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestGatherLogGivesBackAnyStretchOnAnyBudget(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		factory := NewFactory(FactoryOptions{SpillDir: dir})
		log := newGatherLog(factory, rapid.Int64Range(0, 200).Draw(t, "budget"))
		var whole []byte
		for _, data := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 100), 1, 20).Draw(t, "appended") {
			require.NoError(t, log.append(data))
			whole = append(whole, data...)
		}
		start := rapid.IntRange(0, len(whole)).Draw(t, "start")
		end := rapid.IntRange(start, len(whole)).Draw(t, "end")
		got, err := log.read(make([]byte, end-start), int64(start))
		require.NoError(t, err)
		require.Equal(t, string(whole[start:end]), string(got))
		log.close()
		require.Zero(t, factory.memory.lent.Load())
	})
}
