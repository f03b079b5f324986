package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

// audit checks the topics and files against each other.
func (s *soak) audit(ctx context.Context) error {
	updates, err := s.readUpdates(ctx)
	if err != nil {
		return err
	}
	rounds, kinds, err := s.readLedger(ctx)
	if err != nil {
		return err
	}
	printKinds(kinds)
	rejected, err := s.readRejects(ctx)
	if err != nil {
		return err
	}
	if err := account(updates, rounds, rejected); err != nil {
		return err
	}
	for _, e := range rounds {
		if count := len(e.positions()); count > s.goal {
			return fmt.Errorf("round %d holds %d updates, and the goal is %d", e.Round, count, s.goal)
		}
	}
	models := recompute(updates, rounds)
	if err := s.auditTopic(ctx, models); err != nil {
		return err
	}
	for i, m := range s.machines {
		// A machine that joins later starts at a checkpoint.
		if err := auditCSV(m.path("metrics.csv"), rounds, i == 0); err != nil {
			return err
		}
	}
	return nil
}

// account demands that each record is admitted once or rejected, and that no
// client counts twice in a round, nor any update twice at all.
func account(updates map[position]*update, rounds []entry, rejected map[position]string) error {
	admitted, ids, counted := map[position]bool{}, map[string]bool{}, 0
	for _, e := range rounds {
		clients := map[string]bool{}
		for _, at := range e.positions() {
			u := updates[at]
			switch {
			case u == nil || slices.ContainsFunc(u.values, math.IsNaN):
				return fmt.Errorf("round %d admits %v, which is no sound update", e.Round, at)
			case clients[u.client] || ids[u.id]:
				return fmt.Errorf("round %d counts update %s of %s again", e.Round, u.id, u.client)
			case u.round != 0 && u.round != e.Round:
				return fmt.Errorf("round %d admits %v, which is for round %d", e.Round, at, u.round)
			}
			admitted[at], clients[u.client], ids[u.id] = true, true, true
		}
		for _, count := range e.Rejected {
			counted += count
		}
	}
	read, overruled := 0, 0
	for _, cursor := range rounds[len(rounds)-1].Resume.Cursors {
		read += int(cursor.Offset)
	}
	if len(admitted)+counted != read {
		return fmt.Errorf("the ledger has read %d records, but admits %d and rejects %d", read, len(admitted), counted)
	}
	for at := range updates {
		switch {
		case !admitted[at] && rejected[at] == "":
			return fmt.Errorf("record %v is neither admitted nor rejected", at)
		case admitted[at] && rejected[at] != "":
			overruled++
		}
	}
	fmt.Printf("%d records in %d rounds: %d admitted and %d rejected; %d were admitted after a term that never committed had rejected them\n",
		len(updates), len(rounds), len(admitted), len(updates)-len(admitted), overruled)
	return nil
}

// recompute gives each round's model, in plain arithmetic.
func recompute(updates map[position]*update, rounds []entry) (models [][modelSize]float64) {
	var model, velocity [modelSize]float64
	var velocities [][modelSize]float64
	for _, e := range rounds {
		if e.Restored != nil {
			model, velocity = models[e.Restored.Round-1], velocities[e.Restored.Round-1]
			models, velocities = append(models, model), append(velocities, velocity)
			continue
		}
		for i := range model {
			var sum, weight float64
			for _, at := range e.positions() {
				sum, weight = sum+updates[at].weight*updates[at].values[i], weight+updates[at].weight
			}
			velocity[i] = momentum*velocity[i] + sum/weight
			model[i] += velocity[i]
		}
		models, velocities = append(models, model), append(velocities, velocity)
	}
	return models
}

func (s *soak) auditTopic(ctx context.Context, models [][modelSize]float64) error {
	var first [][]byte
	repeats := 0
	err := s.client.ReadValues(ctx, s.name+".model", 0, 0, false, func(value kafka.Value) error {
		release, err := schemas.ReadRelease(value.Data)
		near := func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }
		switch i := int(release.Round) - 1; {
		case err != nil:
			return err
		case release.Round == 0 && s.directed > 0:
			// Only the directed fleet has an initial model.
		case i < 0 || i > len(first) || i >= len(models):
			return fmt.Errorf("the topic holds round %d after round %d, and the ledger ends at %d", release.Round, len(first), len(models))
		case i < len(first) && !bytes.Equal(first[i], value.Data):
			return fmt.Errorf("the topic repeats round %d with other bytes", release.Round)
		case i < len(first):
			repeats++
		case !slices.EqualFunc(release.Model["w"].Floats(), models[i][:], near):
			return fmt.Errorf("round %d released %v, not %v", release.Round, release.Model["w"].Floats(), models[i])
		default:
			first = append(first, bytes.Clone(value.Data))
		}
		return nil
	})
	// Each of these can leave one write whose outcome its writer never learns.
	unanswered := s.kills + s.brokerRestarts + s.leaderLosses + s.failovers + s.cuts
	switch {
	case err != nil:
		return err
	case len(first) != len(models):
		return fmt.Errorf("the topic holds %d rounds, and the ledger %d", len(first), len(models))
	case repeats > unanswered:
		return fmt.Errorf("the topic has %d repeats, and only %d writes can have gone unanswered", repeats, unanswered)
	}
	fmt.Printf("the topic holds each round as recomputed, in order, with %d repeats, byte for byte\n", repeats)
	return nil
}

func auditCSV(path string, rounds []entry, fromStart bool) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	held := len(rows) - 1
	if held < 1 || held > len(rounds) || (fromStart && held < len(rounds)) {
		return fmt.Errorf("%s has %d rows for %d rounds", path, held, len(rounds))
	}
	key, clients := slices.Index(rows[0], "key"), slices.Index(rows[0], "stats/clients")
	for i, e := range rounds[len(rounds)-held:] {
		if row := rows[i+1]; row[key] != strconv.FormatInt(e.Round, 10) || row[clients] != strconv.Itoa(len(e.positions())) {
			return fmt.Errorf("%s has the row %v in place of round %d", path, row, e.Round)
		}
	}
	fmt.Printf("a CSV holds rounds %d to %d once each\n", len(rounds)-held+1, len(rounds))
	return nil
}
