package cut

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func TestRecentIDsAgreeWithAPlainList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Each four share a group, and differ in the tag or in bits that the index lacks.
	idOf := func(n uint64) ID { return ID{Hi: n / 4 * 0x9e3779b97f4a7c15, Lo: n%2<<40 | n/2%2<<1} }
	var recent recentIDs
	var plain [][]ID
	for round := range 300 {
		var ids IDs
		var listed []ID
		for range random.IntN(3) * random.IntN(60) {
			id := idOf(random.Uint64N(1000))
			ids, listed = ids.With(id), append(listed, id)
		}
		keep := 1 + round/20%6
		recent.push(ids, int64(keep))
		plain = append(plain, listed)
		plain = plain[max(0, len(plain)-keep):]
		if round%37 == 0 {
			saved := recent.save()
			recent = recentIDs{}
			require.NoError(t, recent.load(saved))
		}
		all := slices.Concat(plain...)
		for n := range uint64(1000) {
			if recent.has(idOf(n)) != slices.Contains(all, idOf(n)) {
				t.Fatalf("round %d is wrong about id %d", round, n)
			}
		}
	}
}

func TestDamagedIDsAreRefused(t *testing.T) {
	for _, saved := range []any{[]any{make([]byte, 17)}, []any{"text"}, []byte{2, 0}, []byte{0x80}} {
		assert.ErrorIs(t, new(recentIDs).load(saved), errDamagedIDs, "%v", saved)
	}
}

// fleet sends updates whose ids are as long as those of our clients.
type fleet struct {
	*counted
	Rows
	update schemas.Update
	at     ledger.Position
}

func newFleet(goal int) *fleet {
	cutter, _ := New(rounds.Settings{Goal: goal, Min: 1}.WithDefaults(), NewBook(new(ledger.Entry)), "pipeline", time.Time{})
	return &fleet{
		counted: cutter.(*counted), update: schemas.Update{ClientID: make([]byte, 8), UpdateID: make([]byte, 32)},
		at: ledger.Position{Partition: unique.Make(sources.Partition{})},
	}
}

func (f *fleet) Row(int) (*schemas.Update, error) { return &f.update, nil }

func (f *fleet) send(client int, name int64) (admitted bool) {
	binary.LittleEndian.PutUint64(f.update.ClientID, uint64(client))
	f.update.UpdateID[0], f.update.UpdateID[1] = byte(name), byte(name>>8)
	f.at.Offset++
	verdict := f.Judge(&f.at, 1, f)
	if verdict.Fold {
		f.Count(&f.at, &verdict)
	}
	return verdict.Fold
}

func (f *fleet) commit(t testing.TB) {
	round := f.Close(nil)
	round.Entry.Round = f.book.round + 1
	require.NoError(t, f.book.Commit(round.Entry, f.rules, round.Resends))
}

func (f *fleet) playRound(t testing.TB, clients int) {
	for client := range clients {
		if !f.send(client, f.book.round) {
			t.Fatalf("client %d was rejected in round %d", client, f.book.round+1)
		}
	}
	f.commit(t)
}

func TestClientsCountOnceInRoundsOfAnySize(t *testing.T) {
	f := newFleet(3 * firstRoom)
	for round, clients := range []int{1, 3 * firstRoom, 0, 100, firstRoom + 1} {
		name := int64(2 * round)
		for client := range clients {
			require.True(t, f.send(client, name))
		}
		assert.Equal(t, clients == f.rules.Goal, f.Ready().Closed == ledger.Goal)
		for client := range clients {
			require.False(t, f.send(client, name+1), "a second update")
		}
		f.commit(t)
		for client := range clients {
			require.False(t, f.send(client, name), "a resend")
		}
	}
}

func TestRememberedIDsAreNotCopied(t *testing.T) {
	const goal, rounds = 10_000, 16
	f := newFleet(goal)
	for range 2 * rounds {
		f.playRound(t, goal)
	}
	allocated := allocatedBy(func() {
		for range rounds {
			f.playRound(t, goal)
			f.book.Save()
		}
	})
	assert.Less(t, allocated/(goal*rounds), uint64(20), "bytes for each update")
	assert.LessOrEqual(t, len(f.book.ids.index.tags)*groupSize, 2*goal*rounds+groupSize)
}

func BenchmarkAdmission(b *testing.B) {
	for _, goal := range []int{100, 10_000, 200_000} {
		b.Run(fmt.Sprint(goal), func(b *testing.B) {
			f := newFleet(goal)
			for range f.rules.RememberIDs {
				f.playRound(b, goal)
			}
			for b.Loop() {
				f.playRound(b, goal)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*goal), "ns/update")
		})
	}
}
