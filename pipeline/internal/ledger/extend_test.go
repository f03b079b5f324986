package ledger_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

func TestExtendingByPiecesEqualsAddingEachPosition(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		var whole, piece, joined ledger.Admitted
		rows := 1 + random.IntN(3)
		for offset := range int64(80) {
			var chunks *ledger.Chunks
			if random.IntN(60) == 0 {
				chunks = &ledger.Chunks{Offsets: []int64{offset}}
			}
			for row := range rows {
				if random.IntN(25) > 0 {
					whole.Add(offset, row, chunks)
					piece.Add(offset, row, chunks)
				}
				if random.IntN(25) == 0 {
					joined.Extend(&piece)
					piece = ledger.Admitted{}
				}
			}
		}
		joined.Extend(&piece)
		require.Equal(t, whole, joined, "seed %d", seed)
	}
}
