package main

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"os"
	"time"

	"github.com/fedstreamer/streamer/internal/format/compact"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
	"github.com/fedstreamer/streamer/schemas"
)

// mostTried bounds the updates that are remembered to find repeats.
const mostTried = 1_000_000

func decoderFor(c userfiles.Columns) *schemas.Decoder {
	mapping := reading.Mapping{ClientID: c.ClientID, Round: c.Round, Weight: c.Weight, Time: c.Time, Use: c.Use}
	return schemas.NewDecoderFor(reading.Settings{Mapping: mapping, Decimal: c.Decimal, DateOrder: c.DateOrder})
}

// eachRecord reads a file as a pipeline with those columns would.
func eachRecord(path string, columns userfiles.Columns, decoder *schemas.Decoder, visit func(rows int)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return userfiles.Convert(file, path, columns, func(record []byte) error {
		decoder.Recycle()
		rows, err := decoder.Decode(nil, record)
		if err == nil {
			visit(rows)
		}
		return err
	})
}

// timeline is the times of a file's rows.
type timeline struct {
	first, last time.Time
	// disorder is the most by which a row is older than one above it.
	disorder time.Duration
	timed    int
}

func readTimeline(path string, columns userfiles.Columns) (line timeline, err error) {
	decoder := decoderFor(columns)
	decoder.SetTabular(true)
	err = eachRecord(path, columns, decoder, func(rows int) {
		times := make([]int64, rows)
		decoder.Times(0, times)
		for _, milliseconds := range times {
			if milliseconds != schemas.NoTime {
				line.add(time.UnixMilli(milliseconds).UTC())
			}
		}
	})
	return line, err
}

func (l *timeline) add(t time.Time) {
	if l.timed == 0 || t.Before(l.first) {
		l.first = t
	}
	if l.timed == 0 || t.After(l.last) {
		l.last = t
	}
	l.disorder = max(l.disorder, l.last.Sub(t))
	l.timed++
}

// errNoRounds marks a file that can be read, but whose rows make no sound rounds.
var errNoRounds = errors.New("its rows make no rounds of updates")

// roundSizes counts the updates that each round would have. With no column of rounds,
// one ends where a client comes again.
func roundSizes(path string, columns userfiles.Columns) (sizes map[int64]int, err error) {
	type turn struct {
		round  int64
		client string
	}
	sizes, seen, seed := map[int64]int{}, map[uint64]bool{}, maphash.MakeSeed()
	decoder, open, rejected, total := decoderFor(columns), int64(1), 0, 0
	var firstFault error
	var shapeless string
	err = eachRecord(path, columns, decoder, func(rows int) {
		for row := 0; row < rows && total < mostTried; row++ {
			total++
			var update schemas.Update
			fault := decoder.Row(row, &update)
			key := func() uint64 {
				return maphash.Comparable(seed, turn{cmp.Or(update.Round, open), string(update.ClientID)})
			}
			if fault == nil && seen[key()] && update.Round == 0 {
				open++
			} else if fault == nil && seen[key()] {
				fault = fmt.Errorf("client %.100q has several rows in round %d", update.ClientID, update.Round)
			}
			if fault != nil {
				rejected, firstFault = rejected+1, cmp.Or(firstFault, fault)
				continue
			}
			if name, found := compact.Any(update.Columns.Variables); found {
				shapeless = name
			}
			seen[key()] = true
			sizes[cmp.Or(update.Round, open)]++
		}
	})
	if err != nil {
		return nil, err
	}
	if shapeless != "" {
		return nil, fmt.Errorf("%s: variable %.100q is sparse or 4-bit, and does not give its shape; give --from the model's file", path, shapeless)
	}
	if 2*rejected >= total {
		return nil, fmt.Errorf("%w: %d of %d would be rejected, the first because %w", errNoRounds, rejected, total, firstFault)
	}
	for round := int64(1); round <= int64(len(sizes)); round++ {
		if sizes[round] == 0 {
			return nil, fmt.Errorf("%w: rounds count from 1 with no gaps, and no row is for round %d", errNoRounds, round)
		}
		if round < open && sizes[round] != sizes[1] {
			return nil, fmt.Errorf("%w: its clients repeat unevenly; add a column \"round\"", errNoRounds)
		}
	}
	return sizes, nil
}
