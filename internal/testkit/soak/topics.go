package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/schemas"
)

type position struct {
	Partition int32
	Offset    int64
}

type update struct {
	client, id string
	round      int64
	weight     float64
	values     []float64
}

// readUpdates gives every record, with nil for one that is no update.
func (s *soak) readUpdates(ctx context.Context) (map[position]*update, error) {
	updates, decoder := map[position]*update{}, schemas.NewDecoder()
	for partition := range int32(s.partitions) {
		err := s.client.ReadValues(ctx, s.name+".updates", partition, 0, false, func(value kafka.Value) error {
			at := position{partition, value.Offset}
			updates[at] = nil
			var u schemas.Update
			if _, err := decoder.Decode(nil, value.Data); err == nil && decoder.Row(0, &u) == nil {
				updates[at] = &update{string(u.ClientID), string(u.UpdateID), u.Round, u.Weight, u.Variables[0].Floats()}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return updates, nil
}

// entry is the part of a ledger entry that the audit needs.
type entry struct {
	Kind, Parent string
	Round        int64
	Rejected     map[string]int
	Resume       struct{ Cursors []position }
	Stats        struct {
		WindowEnd time.Time `json:"window_end"`
	}
	Restored   *struct{ Round int }
	Checkpoint present
	Admitted   admittedRuns
	decisions
}

type admittedRuns []struct {
	Partition int32
	Runs      [][4]int64
}

// present is set if a member is there at all.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

func (e entry) positions() []position { return e.Admitted.positions() }

func (a admittedRuns) positions() (positions []position) {
	for _, admitted := range a {
		for _, run := range admitted.Runs {
			for i := range run[1] {
				positions = append(positions, position{admitted.Partition, run[0] + i})
			}
		}
	}
	return positions
}

// readLedger gives the entries that won rounds 1 and later, and counts all by kind.
// A round's entry repeats the rejections of the progress before it.
func (s *soak) readLedger(ctx context.Context) (rounds []entry, kinds map[string]int, err error) {
	kinds = map[string]int{}
	err = s.eachEntry(ctx, false, func(e entry) {
		kinds[e.Kind]++
		if e.Kind == "round" {
			rounds = append(rounds, e)
		}
		if e.Checkpoint {
			kinds["with a checkpoint"]++
		}
	})
	if err == nil && len(rounds) == 0 {
		return nil, nil, fmt.Errorf("the ledger of %s has no rounds", s.name)
	}
	return rounds, kinds, err
}

// eachEntry visits the ledger's entries. Those that do not count have the kind "lost".
func (s *soak) eachEntry(ctx context.Context, follow bool, visit func(entry)) error {
	tip := ""
	return s.client.ReadValues(ctx, s.name+".ledger", 0, 0, follow, func(value kafka.Value) error {
		var e entry
		if err := json.Unmarshal(value.Data, &e); err != nil {
			return err
		}
		if e.Parent != tip {
			visit(entry{Kind: "lost"})
			return nil
		}
		sum := sha256.Sum256(value.Data)
		tip = hex.EncodeToString(sum[:16])
		visit(e)
		return nil
	})
}

func printKinds(kinds map[string]int) {
	fmt.Printf("the ledger holds %d terms, %d entries of progress, %d with a checkpoint, and %d entries that lost\n",
		kinds["origin"]+kinds["claim"], kinds["progress"], kinds["with a checkpoint"], kinds["lost"])
}

// readRejects gives the last reason for which each record was rejected.
func (s *soak) readRejects(ctx context.Context) (map[position]string, error) {
	rejected := map[position]string{}
	return rejected, s.client.ReadValues(ctx, s.name+".rejects", 0, 0, false, func(value kafka.Value) error {
		var rejection struct {
			position
			Reason string
		}
		err := json.Unmarshal(value.Data, &rejection)
		rejected[rejection.position] = rejection.Reason
		return err
	})
}
