package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"
)

// auditTraining checks the ledger, the topic and the CSV against what the devices sent.
func (l *life) auditTraining(ctx context.Context) error {
	j, updates := l.training, l.senders.updates
	rounds, kinds, err := j.readLedger(ctx)
	if err != nil {
		return err
	}
	fmt.Print("training: ")
	printKinds(kinds)
	rejected, err := j.readRejects(ctx)
	if err != nil {
		return err
	}
	if err := account(updates, rounds, rejected); err != nil {
		return err
	}
	if err := demandSoundUpdates(updates, l.senders.spells, rounds, rejected); err != nil {
		return err
	}
	if err := j.auditTopic(ctx, recompute(updates, rounds)); err != nil {
		return err
	}
	return auditCSV(j.owner.path("metrics.csv"), rounds, true)
}

// demandSoundUpdates demands that every update for whichever round is open has
// counted. The exception is one that is alone in its round when an idle spell
// begins: that round cannot close, and the update expires.
func demandSoundUpdates(updates map[position]*update, spells map[string]int, rounds []entry, rejected map[position]string) error {
	settled, expiredIn := map[string]bool{}, map[int]bool{}
	for _, e := range rounds {
		for _, at := range e.positions() {
			settled[updates[at].id] = true
		}
	}
	for at, u := range updates {
		if u.round == 0 && !settled[u.id] && rejected[at] == "expired" && !expiredIn[spells[u.id]] {
			settled[u.id], expiredIn[spells[u.id]] = true, true
		}
	}
	sound := map[string]bool{}
	for at, u := range updates {
		if u.round != 0 {
			continue
		}
		if !settled[u.id] {
			return fmt.Errorf("the sound update at %v never counted, and was rejected as %q", at, rejected[at])
		}
		sound[u.id] = true
	}
	fmt.Printf("%d sound updates counted once, and %d expired alone in a round through an idle spell\n", len(sound)-len(expiredIn), len(expiredIn))
	return nil
}

// cell is a device's row in a window's result.
type cell struct {
	round, start int64
	device       string
}

type result struct{ count, sum int64 }

// auditWindows checks the ledger and the CSV against what the devices sent.
func (l *life) auditWindows(ctx context.Context) error {
	rounds, kinds, err := l.windows.readLedger(ctx)
	if err != nil {
		return err
	}
	fmt.Print("windows: ")
	printKinds(kinds)
	rejected, err := l.windows.readRejects(ctx)
	if err != nil {
		return err
	}
	want, err := l.recomputeWindows(l.senders.rows, rounds, rejected)
	if err != nil {
		return err
	}
	got, err := readResults(l.windows.owner.path("results.csv"))
	if err != nil {
		return err
	}
	for _, at := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got))) {
		if got[at] != want[at] {
			return fmt.Errorf("the CSV has %+v for %+v, not %+v", got[at], at, want[at])
		}
	}
	fmt.Printf("the CSV holds each window as recomputed, in %d rows\n", len(got))
	return nil
}

// recomputeWindows demands that each sound row counts once, in the one round of its
// window. The ledger only decides which of the other rows count.
func (l *life) recomputeWindows(rows map[position]row, rounds []entry, rejected map[position]string) (map[cell]result, error) {
	results, roundOf, startOf, ids := map[cell]result{}, map[int64]int64{}, map[int64]int64{}, map[string]bool{}
	for _, e := range rounds {
		for _, at := range e.positions() {
			r, sent := rows[at]
			start := l.windowOf(r)
			switch {
			case !sent || ids[r.id]:
				return nil, fmt.Errorf("round %d admits %v, which is no new row", e.Round, at)
			case roundOf[start] != 0 && roundOf[start] != e.Round:
				return nil, fmt.Errorf("rounds %d and %d are of one window", roundOf[start], e.Round)
			case startOf[e.Round] != 0 && startOf[e.Round] != start:
				return nil, fmt.Errorf("round %d holds rows of two windows", e.Round)
			}
			ids[r.id], roundOf[start], startOf[e.Round] = true, e.Round, start
			in := cell{e.Round, start, r.device}
			results[in] = result{results[in].count + 1, results[in].sum + r.level}
		}
	}
	sound, all := map[string]bool{}, map[string]bool{}
	for at, r := range rows {
		all[r.id] = true
		if !r.sound {
			continue
		}
		if !ids[r.id] {
			return nil, fmt.Errorf("the sound row at %v, of %s, never counted, and was rejected as %q", at, time.UnixMilli(r.time).Format("15:04:05.000"), rejected[at])
		}
		sound[r.id] = true
	}
	fmt.Printf("%d records in %d windows: all %d sound rows counted once, and %d of the %d others\n",
		len(rows), len(rounds), len(sound), len(ids)-len(sound), len(all)-len(sound))
	return results, nil
}

func readResults(path string) (map[cell]result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	lines, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil || len(lines) == 0 {
		return nil, fmt.Errorf("%s is no table: %w", path, err)
	}
	results := map[cell]result{}
	for _, line := range lines[1:] {
		text := func(column string) string { return line[slices.Index(lines[0], column)] }
		// What does not parse is zero, which no recomputed result is.
		number := func(column string) int64 {
			value, _ := strconv.ParseFloat(text(column), 64)
			return int64(value)
		}
		start, _ := time.Parse(time.RFC3339Nano, text("window_start"))
		at := cell{number("key"), start.UnixMilli(), text("device")}
		if _, repeated := results[at]; repeated {
			return nil, fmt.Errorf("%s repeats %v", path, line)
		}
		results[at] = result{number("count"), number("level_sum")}
	}
	return results, nil
}
