package sourcetest_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/sourcetest"
)

// broken changes what a sound source is asked, or what it answers.
type broken struct {
	*sources.Memory
	ask    func(*sources.Request)
	answer func(*sources.Batch)
	fail   func(error) error
}

func (b broken) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	if b.ask != nil {
		b.ask(&request)
	}
	batch, err := b.Memory.Read(ctx, request)
	if err != nil && b.fail != nil {
		return nil, b.fail(err)
	}
	if err == nil && b.answer != nil {
		batch.Records = slices.Clone(batch.Records)
		b.answer(batch)
	}
	return batch, err
}

func TestBrokenSourcesFail(t *testing.T) { synctest.Test(t, testBrokenSourcesFail) }

func testBrokenSourcesFail(t *testing.T) {
	var clock atomic.Int64
	for want, source := range map[string]broken{
		"is the lowest in order":    {ask: func(r *sources.Request) { r.Offset &^= 1 }},
		"a waiting Read gives 0":    {ask: func(r *sources.Request) { r.Wait = 0 }},
		"the batch's Next is":       {answer: func(b *sources.Batch) { b.Next-- }},
		"the batch's End is":        {answer: func(b *sources.Batch) { b.End = b.Next }},
		"gives other records":       {answer: func(b *sources.Batch) { b.Records[0].Timestamp = clock.Add(1) }},
		"want the *OutOfRangeError": {fail: func(err error) error { return errors.New(err.Error()) }},
		"that context's error":      {fail: func(err error) error { return errors.Join(err, sources.ErrUnavailable) }},
	} {
		source.Memory = sources.NewMemory(1)
		add := func(context.Context, sources.Partition) error {
			source.Append(0, sources.Record{Value: []byte("value")})
			return nil
		}
		for range 3 {
			assert.NoError(t, add(t.Context(), sources.Partition{}))
		}
		err := sourcetest.Check(t.Context(), source, sourcetest.Options{Append: add})
		assert.ErrorContains(t, err, want)
	}
}

func TestAnEmptySourceDoesNotPass(t *testing.T) {
	assert.ErrorContains(t, sourcetest.Check(t.Context(), sources.NewMemory(1), sourcetest.Options{}), "two records or more")
}
