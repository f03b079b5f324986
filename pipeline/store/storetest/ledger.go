// Package storetest has the conformance suites that every store.Ledger and every
// store.ProgramStateManager passes. Each gives the first broken promise:
//
//	if err := storetest.CheckProgramStateManager(t.Context(), manager); err != nil {
//		t.Fatal(err)
//	}
package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// largeBytes is more than one Kafka record holds.
const largeBytes = 2_500_000

// CheckLedger writes to a ledger that starts empty. Each call of open gives what
// one more process would use to reach that same ledger.
func CheckLedger(ctx context.Context, open func() (store.Ledger, error)) error {
	first, err := open()
	if err != nil {
		return fmt.Errorf("opening: %w", err)
	}
	second, err := open()
	if err != nil {
		return fmt.Errorf("opening again: %w", err)
	}
	for _, check := range []func(ctx context.Context, first, second store.Ledger) error{keepsEntries, readsFromEachEntry, refusesOtherPositions, hasOneOrder} {
		if err := check(ctx, first, second); err != nil {
			return err
		}
	}
	return nil
}

func read(ctx context.Context, ledger store.Ledger, from int64) (entries []string, positions []int64, err error) {
	err = ledger.Read(ctx, from, func(entry []byte, position int64) error {
		entries, positions = append(entries, string(entry)), append(positions, position)
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("reading from position %d: %w", from, err)
	}
	return entries, positions, nil
}

func keepsEntries(ctx context.Context, writer, reader store.Ledger) error {
	// Entries are JSON on one line.
	want := []string{`"one"`, `"` + strings.Repeat("2", largeBytes) + `"`, `"three"`, `"four"`}
	for count := 0; ; count++ {
		got, _, err := read(ctx, reader, 0)
		if err != nil {
			return err
		}
		if !slices.Equal(got, want[:count]) {
			return fmt.Errorf("after appending %.12q, another process reads %.12q", want[:count], got)
		}
		if count == len(want) {
			return nil
		}
		entry := []byte(want[count])
		if err := writer.Append(ctx, entry); err != nil {
			return fmt.Errorf("appending %d bytes: %w", len(entry), err)
		}
		clear(entry)
	}
}

// readsFromEachEntry takes a position from one process to another, as a checkpoint does.
func readsFromEachEntry(ctx context.Context, first, second store.Ledger) error {
	all, positions, err := read(ctx, first, 0)
	if err != nil {
		return err
	}
	for i, position := range positions {
		got, _, err := read(ctx, second, position)
		if err != nil {
			return err
		}
		isRepeat := func(entry string) bool { return slices.Contains(all[:i], entry) }
		if len(got) == 0 || got[0] != all[i] || !slices.Equal(slices.DeleteFunc(slices.Clone(got), isRepeat), all[i:]) {
			return fmt.Errorf("from position %d, want %.12q, got %.12q", position, all[i:], got)
		}
	}
	stop, visits := errors.New("stop"), 0
	err = first.Read(ctx, 0, func([]byte, int64) error {
		visits++
		return stop
	})
	if !errors.Is(err, stop) || visits != 1 {
		return fmt.Errorf("a visit's error must end Read, which gave %q after %d visits", fmt.Sprint(err), visits)
	}
	return nil
}

func refusesOtherPositions(ctx context.Context, ledger, _ store.Ledger) error {
	_, positions, err := read(ctx, ledger, 0)
	if err != nil {
		return err
	}
	for _, position := range []int64{-1, slices.Max(append(positions, 0)) + 1<<30} {
		if _, _, err := read(ctx, ledger, position); !errors.As(err, new(*sources.OutOfRangeError)) {
			return fmt.Errorf("position %d must give a *sources.OutOfRangeError, not %q", position, fmt.Sprint(err))
		}
	}
	return nil
}

func hasOneOrder(ctx context.Context, first, second store.Ledger) error {
	const writerCount, each = 4, 5
	entryOf := func(writer, n int) string { return fmt.Sprintf("[%d,%d]", writer, n) }
	var writers errgroup.Group
	for writer := range writerCount {
		ledger := []store.Ledger{first, second}[writer%2]
		writers.Go(func() error {
			for n := range each {
				if err := ledger.Append(ctx, []byte(entryOf(writer, n))); err != nil {
					return fmt.Errorf("appending beside other writers: %w", err)
				}
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	one, _, err := read(ctx, first, 0)
	if err != nil {
		return err
	}
	other, _, err := read(ctx, second, 0)
	if err != nil {
		return err
	}
	if !slices.Equal(one, other) {
		return fmt.Errorf("one process reads %.12q, and another %.12q", one, other)
	}
	for writer := range writerCount {
		previous := -1
		for n := range each {
			at := slices.Index(one, entryOf(writer, n))
			if at <= previous {
				return fmt.Errorf("the entry %s is lost or out of order in %.12q", entryOf(writer, n), one)
			}
			previous = at
		}
	}
	return nil
}
