package retry

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyPassingFailuresAreRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outcomes, start := []error{ErrUnavailable, ErrUnavailable, io.EOF, nil}, time.Now()
		err := Retrier{}.WhileUnavailable(t.Context(), "read", func() (err error) {
			err, outcomes = outcomes[0], outcomes[1:]
			return err
		})
		require.Equal(t, io.EOF, err)
		require.Equal(t, Backoff(1)+Backoff(2), time.Since(start))
	})
}

func TestTheLimitCountsFromTheFirstFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retrier, attempts := Every(time.Second), 0
		retrier.Limit = 2500 * time.Millisecond
		err := retrier.WhileUnavailable(t.Context(), "poll", func() error {
			attempts++
			if attempts == 1 {
				time.Sleep(time.Minute)
			}
			return ErrUnavailable
		})
		require.Equal(t, ErrUnavailable, err)
		require.Equal(t, 4, attempts)
	})
}

func TestTheContextEndsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := Every(time.Hour).WhileUnavailable(ctx, "read", func() error { return ErrUnavailable })
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
