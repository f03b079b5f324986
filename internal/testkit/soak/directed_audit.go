package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

// auditDirection checks the ledger against the updates and reports, and then the topics and files against the ledger.
func (d *directed) auditDirection(ctx context.Context) error {
	updates, err := d.readUpdates(ctx)
	if err != nil {
		return err
	}
	reports, err := d.readReports(ctx)
	if err != nil {
		return err
	}
	var entries []entry
	if err := d.eachEntry(ctx, false, func(e entry) { entries = append(entries, e) }); err != nil {
		return err
	}
	r := newRoster(d.goal, updates, reports)
	for _, e := range entries {
		if err := r.apply(e); err != nil {
			return fmt.Errorf("the %s entry at round %d %w", e.Kind, e.Round, err)
		}
	}
	fmt.Printf("%d kills of the owner; %d rounds and %d evaluations, each as its tasks, blocks and reports allow: %d tasks, %d lapsed, %d rollbacks\n",
		d.kills, len(r.rounds), len(r.results), len(r.given), r.lapses, r.rollbacks)
	models := recompute(updates, r.rounds)
	if err := errors.Join(d.auditTopic(ctx, models), d.auditStable(ctx, r.promoted, models), d.auditPlans(ctx, entries)); err != nil {
		return err
	}
	for _, m := range d.machines {
		if err := errors.Join(auditCSV(m.path("metrics.csv"), r.rounds, false), auditEvaluations(m.path("evaluation.csv"), r.results)); err != nil {
			return err
		}
	}
	return nil
}

type report struct {
	client           string
	release          int64
	weight, accuracy float64
}

func (d *directed) readReports(ctx context.Context) (map[position]report, error) {
	reports, decoder := map[position]report{}, schemas.NewDecoder()
	return reports, d.client.ReadValues(ctx, d.name+".evaluations", 0, 0, false, func(value kafka.Value) error {
		var u schemas.Update
		if _, err := decoder.Decode(nil, value.Data); err != nil {
			return err
		}
		if err := decoder.Row(0, &u); err != nil {
			return err
		}
		reports[position{0, value.Offset}] = report{string(u.ClientID), u.Round, u.Weight, u.Metrics[0]}
		return nil
	})
}

// auditStable demands the promoted releases in order, with the bytes that the model topic has, and none poisoned.
func (d *directed) auditStable(ctx context.Context, promoted []int64, models [][modelSize]float64) error {
	released := map[int64][]byte{}
	each := func(topic string, visit func(round int64, data []byte) error) error {
		return d.client.ReadValues(ctx, d.name+topic, 0, 0, false, func(value kafka.Value) error {
			release, err := schemas.ReadRelease(value.Data)
			if err != nil {
				return err
			}
			return visit(release.Round, value.Data)
		})
	}
	var held []int64
	err := errors.Join(each(".model", func(round int64, data []byte) error {
		released[round] = bytes.Clone(data)
		return nil
	}), each(".stable", func(round int64, data []byte) error {
		if !bytes.Equal(data, released[round]) || soundness(models[round-1][:]) < leastAccuracy {
			return fmt.Errorf("stable release %d is poisoned, or not that of the model topic", round)
		}
		if !slices.Contains(held, round) {
			held = append(held, round)
		}
		return nil
	}))
	if err != nil {
		return err
	}
	if !slices.Equal(held, promoted) {
		return fmt.Errorf("the stable topic holds %v, and the ledger has promoted %v", held, promoted)
	}
	fmt.Printf("the stable topic holds the %d promoted releases, byte for byte, and none is poisoned\n", len(held))
	return nil
}

// auditPlans demands that the ledger had given each task by the entry that a plan's version names.
func (d *directed) auditPlans(ctx context.Context, entries []entry) error {
	givenAt := map[task]int64{}
	for at, e := range entries {
		for _, given := range e.Given {
			givenAt[given] = int64(at)
		}
	}
	highest, done, count := int64(0), false, 0
	err := d.client.ReadValues(ctx, d.name+".tasks", 0, 0, false, func(value kafka.Value) error {
		var plan struct {
			Release int64
			Done    bool
			Tasks   []task
		}
		version, err := strconv.ParseInt(string(value.Key), 10, 64)
		if err := errors.Join(err, json.Unmarshal(value.Data, &plan)); err != nil {
			return err
		}
		if version < 1 || version > int64(len(entries)) || entries[version-1].Kind == "lost" || entries[version-1].Round != plan.Release {
			return fmt.Errorf("plan %d of release %d follows no such entry", version, plan.Release)
		}
		for _, planned := range plan.Tasks {
			if at, given := givenAt[planned]; !given || at >= version {
				return fmt.Errorf("plan %d has %v, which the ledger had not given", version, planned)
			}
		}
		if count++; version >= highest {
			highest, done = version, plan.Done
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !done {
		return errors.New("the last plan does not say done")
	}
	fmt.Printf("%d plans name only tasks that the ledger held, and the last says done\n", count)
	return nil
}

func auditEvaluations(path string, results []*evaluated) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(rows) != 1+len(results) {
		return fmt.Errorf("%s has %d lines for %d evaluations", path, len(rows), len(results))
	}
	key, accuracy := slices.Index(rows[0], "key"), slices.Index(rows[0], "metrics/accuracy")
	for i, result := range results {
		row := rows[i+1]
		if value, err := strconv.ParseFloat(row[accuracy], 64); err != nil || value != result.Metrics["accuracy"] || row[key] != fmt.Sprint(result.Release) {
			return fmt.Errorf("%s has the row %v in place of the evaluation of release %d", path, row, result.Release)
		}
	}
	fmt.Printf("a CSV holds all %d evaluations once each\n", len(results))
	return nil
}
