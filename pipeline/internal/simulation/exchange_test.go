package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// channel is a topic between the coordinator and the workers.
type channel struct {
	messages [][]byte
	start    int64
}

// header is what the trace shows of a message.
type header struct {
	Kind   string
	At     sources.Partition
	Offset int64
	Before int
	Stage  struct{ Term, Round int64 }
}

func readHeaders(data []byte) (headers []header, err error) {
	tree, err := valuecodec.Read(data)
	if err != nil {
		return nil, err
	}
	return headers, json.Unmarshal(tree.(map[string]any)["headers"].([]byte), &headers)
}

type exchangeClient struct{ *process }

func (c exchangeClient) Send(_ context.Context, name store.Channel, write func(io.Writer) error) (end int64, err error) {
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return 0, err
	}
	headers, err := readHeaders(data.Bytes())
	if err != nil {
		return 0, err
	}
	crew := c.world.crew
	send := &call{name: fmt.Sprint("send ", name, " ", headers)}
	send.made = func() {
		if name == store.Briefs && c.proposal != nil && c.proposal.Kind == "round" && !c.readBack && headers[0].Stage.Round > c.proposal.Round {
			crew.t.Errorf("violation: %s briefs its workers on round %d before the ledger holds the one before", c.name, headers[0].Stage.Round)
		}
		if term := headers[0].Stage.Term; name == store.Briefs && (c.briefed == nil || term != *c.briefed) {
			// With no model, a term reads its round again once it has found a schema.
			c.briefed, c.rejected = &term, nil
		}
	}
	send.effect = func() {
		if name != store.Briefs && !crew.calm && crew.chance(crew.plan.faultRate/2) {
			crew.counts["lost message"]++
			crew.note("the message is lost")
			return
		}
		crew.channels[name].messages = append(crew.channels[name].messages, data.Bytes())
		end = int64(len(crew.channels[name].messages))
		for _, header := range headers {
			if header.Kind != "partial" {
				continue
			}
			crew.counts["partial"]++
			if !slices.ContainsFunc(crew.workers, func(w *worker) bool { return w.process == c.process && slices.Contains(crew.shareOf(w), header.At) }) {
				crew.counts["partial from a replaced worker"]++
			}
		}
	}
	err = c.write(true, send)
	return end, err
}

func (c exchangeClient) End(_ context.Context, name store.Channel) (end int64, err error) {
	err = c.read(fmt.Sprint("find the end of ", name), func() { end = int64(len(c.world.crew.channels[name].messages)) })
	return end, err
}

func (c exchangeClient) Follow(ctx context.Context, name store.Channel, from int64, visit func([]byte) error) error {
	log := c.world.crew.channels[name]
	for {
		var messages [][]byte
		err := c.await(&call{
			name:   fmt.Sprint("follow ", name, " at ", from),
			ready:  func() bool { return int64(len(log.messages)) > from || ctx.Err() != nil },
			faults: readFaults, faultRate: c.world.plan.faultRate / 5,
			effect: func() { messages, from = log.messages[max(from, log.start):], int64(len(log.messages)) },
		})
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, message := range messages {
			if err := visit(message); err != nil {
				return err
			}
		}
	}
}

func (c exchangeClient) Trim(_ context.Context, name store.Channel, before int64) error {
	crew := c.world.crew
	return c.write(true, &call{name: fmt.Sprint("trim ", name), effect: func() {
		if log := crew.channels[name]; before > log.start {
			crew.counts["trim"]++
			log.start = before
		}
	}})
}

func (exchangeClient) Share(context.Context, func(context.Context, store.Shift) error) error {
	return errors.New("only a worker shares partitions")
}
