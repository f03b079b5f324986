package executor

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

// orderForm shows the order in which it was folded: in its accumulator, in the
// decimal digits of a reduced vector, and in a gathered vector. An update is
// one digit, and 0 is rejected.
type orderForm struct {
	length  int
	gathers bool
}

type digits struct{}

func (digits) Width() int           { return 1 }
func (digits) Zero(total []float64) { clear(total) }

func (digits) Accumulate(total []float64, terms []Term) {
	for _, term := range terms {
		for i, digit := range term.Data {
			total[i] = 10*total[i] + float64(digit)*term.Scale
		}
	}
}

func (digits) Merge(total, later []float64) {
	for i := range total {
		total[i] = 1000*total[i] + later[i]
	}
}

func (f orderForm) Vectors() []Vector {
	vectors := []Vector{{DType: schemas.Uint8, Len: f.length, Reduction: digits{}}}
	if f.gathers {
		vectors = append(vectors, Vector{DType: schemas.Uint8, Len: f.length})
	}
	return vectors
}

func (orderForm) Zero() any { return "" }

func (f orderForm) Accumulate(accumulator any, input *Input) (any, error) {
	digit := byte(input.Update.Weight)
	data, err := input.Scratch(f.length)
	if err != nil {
		return nil, err
	}
	if digit == 0 {
		return nil, schemas.Reject(schemas.ReasonBadWeight, "zero")
	}
	copy(data, bytes.Repeat([]byte{digit}, f.length))
	for i := range input.Terms {
		input.Terms[i] = Term{Data: data, Scale: 1}
	}
	return fmt.Sprint(accumulator, digit), nil
}

func (orderForm) Merge(earlier, later any) (any, error) { return fmt.Sprint(earlier, "|", later), nil }
func (orderForm) Report(accumulator any) (any, error)   { return fmt.Sprint("<", accumulator, ">"), nil }

func (f orderForm) Update(report any, totals Totals) (Result, error) {
	reduced, gathered := make([]float64, f.length), make([]string, f.length)
	err := totals.Reduced(func(_, start int, total []float64) error {
		copy(reduced[start:], total)
		return nil
	})
	if err == nil && f.gathers {
		err = totals.Gathered(1, func(start int, updates [][]byte) error {
			for _, data := range updates {
				for i, digit := range data {
					gathered[start+i] += fmt.Sprint(digit)
				}
			}
			return nil
		})
	}
	return Result{Stats: map[string]any{"report": report, "reduced": slices.Compact(reduced), "gathered": slices.Compact(gathered)}}, err
}

func newTestFactory(options FactoryOptions) (*LocalFactory, *strings.Builder) {
	log := &strings.Builder{}
	options.Logger = slog.New(slog.NewTextHandler(log, nil))
	return NewFactory(options), log
}

func clients(count int) Cardinalities {
	return Cardinalities{schemas.Server: 1, schemas.Clients: count}
}

func create(t *testing.T, factory Factory, count int) Executor {
	executor, err := factory.CreateExecutor(clients(count))
	require.NoError(t, err)
	return executor
}

func begin(t *testing.T, factory Factory, count int, form Form) Fold {
	fold, err := create(t, factory, count).Begin(form)
	require.NoError(t, err)
	t.Cleanup(fold.Close)
	return fold
}

func digit(d int) *schemas.Update { return &schemas.Update{Weight: float64(d)} }

func TestEveryPlanFoldsLanesInOrder(t *testing.T) {
	for _, options := range []FactoryOptions{{Threads: 1}, {Threads: 3}, {Threads: 3, Memory: 1 << 10}} {
		factory, _ := newTestFactory(options)
		for _, gathers := range []bool{false, true} {
			fold := begin(t, factory, 1000, orderForm{length: 50_000, gathers: gathers})
			var rejection *schemas.Rejection
			require.ErrorAs(t, fold.Add(Lane{"a", 5}, digit(0), 1), &rejection)
			for i, lane := range []Lane{{"b", 0}, {"a", 10}, {"a", 2}, {"a", 10}, {"b", 0}, {"a", 2}} {
				require.NoError(t, fold.Add(lane, digit(i+1), 1))
			}
			result, err := fold.Finish()
			require.NoError(t, err)
			assert.Equal(t, "<36|24|15>", result.Stats["report"])
			assert.Equal(t, []float64{36_024_015}, result.Stats["reduced"])
			if gathers {
				assert.Equal(t, []string{"362415"}, result.Stats["gathered"])
			}
			assert.ErrorIs(t, fold.Add(Lane{}, digit(1), 1), errFoldEnded)
			assert.Zero(t, factory.memory.lent.Load())
		}
	}
}

func TestReusedTotalKeepsNothingOfItsLastRound(t *testing.T) {
	for _, threads := range []int{1, 3} {
		factory, _ := newTestFactory(FactoryOptions{Threads: threads})
		for round := 1; round < 9; round++ {
			fold := begin(t, factory, 1000, orderForm{length: 300_000})
			for range 2 {
				require.NoError(t, fold.Add(Lane{}, digit(round), 1))
				require.NoError(t, fold.Flush())
			}
			result, err := fold.Finish()
			require.NoError(t, err)
			assert.Equal(t, []float64{float64(11 * round)}, result.Stats["reduced"])
		}
	}
}

func TestLanesBeyondTheBudgetSpill(t *testing.T) {
	dir := t.TempDir()
	factory, _ := newTestFactory(FactoryOptions{Memory: 4 * 100 * wordSize, SpillDir: dir})
	open := begin(t, factory, 5, orderForm{length: 100})
	for lane := range 5 {
		require.NoError(t, open.Add(Lane{Partition: int32(lane)}, digit(lane+1), 1))
	}
	assert.Equal(t, factory.options.Memory, factory.memory.lent.Load())
	assert.NotNil(t, open.(*fold).spill.file)
	names, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, names)
	result, err := open.Finish()
	require.NoError(t, err)
	assert.Equal(t, []float64{1_002_003_004_005}, result.Stats["reduced"])
}

func TestManyLanesOfASmallModelTakeLittleMemory(t *testing.T) {
	const lanes = 12
	factory, _ := newTestFactory(FactoryOptions{SpillDir: t.TempDir()})
	for length, inMemory := range map[int]int{smallModelBytes: 8, smallModelBytes + 1: lanes} {
		open := begin(t, factory, lanes, orderForm{length: length})
		for lane := range lanes {
			require.NoError(t, open.Add(Lane{Partition: int32(lane)}, digit(1), 1))
		}
		assert.EqualValues(t, inMemory*length*wordSize, factory.memory.lent.Load())
		open.Close()
	}
}

func TestSpillFileDoesNotGrowWithClients(t *testing.T) {
	factory, _ := newTestFactory(FactoryOptions{Memory: 1})
	open := begin(t, factory, 100, orderForm{length: 64})
	for range 100 {
		require.NoError(t, open.Add(Lane{}, digit(1), 1))
	}
	info, err := open.(*fold).spill.file.Stat()
	require.NoError(t, err)
	assert.EqualValues(t, 64*(wordSize+diskBatch), info.Size())
}

func TestUnwritableSpillDirIsNotTheClientsFault(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	factory, _ := newTestFactory(FactoryOptions{Memory: 1, SpillDir: file})
	fold := begin(t, factory, 1, orderForm{length: 64})
	err := fold.Add(Lane{}, digit(1), 1)
	require.ErrorContains(t, err, "spilling updates to "+file)
	assert.False(t, errors.As(err, new(*schemas.Rejection)))
	_, later := fold.Finish()
	assert.Equal(t, err, later)
}

func TestScratchBeyondTheBudgetIsAFile(t *testing.T) {
	scratch := arena{dir: t.TempDir(), heapLimit: 100}
	defer scratch.reset()
	var taken [][]byte
	for i := range 5 {
		data, err := scratch.take(40)
		require.NoError(t, err)
		copy(data, bytes.Repeat([]byte{byte(i)}, 40))
		taken = append(taken, data)
	}
	for i, data := range taken {
		assert.Equal(t, bytes.Repeat([]byte{byte(i)}, 40), data)
	}
	assert.Len(t, scratch.spools, 1)
}

func TestGatheredUpdatesSpillOnlyBeyondTheBudget(t *testing.T) {
	const length, memory = 1 << 20, 64 << 20
	factory, _ := newTestFactory(FactoryOptions{Memory: memory, SpillDir: t.TempDir()})
	for count, spills := range map[int]bool{36: false, 44: true} {
		open := begin(t, factory, count, orderForm{length: length, gathers: true})
		for range count {
			require.NoError(t, open.Add(Lane{}, digit(1), 1))
		}
		assert.Equal(t, spills, open.(*fold).log.file.file != nil)
		assert.LessOrEqual(t, factory.memory.lent.Load(), int64(memory/4*3))
		open.Close()
	}
}

func TestGatheringASmallModelTakesLittleMemory(t *testing.T) {
	const length = smallModelBytes / 2
	factory, _ := newTestFactory(FactoryOptions{SpillDir: t.TempDir()})
	open := begin(t, factory, 40, orderForm{length: length, gathers: true})
	for range 40 {
		require.NoError(t, open.Add(Lane{}, digit(1), 1))
	}
	assert.LessOrEqual(t, factory.memory.lent.Load(), int64(smallModelGather))
}
