package simulation

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// vector keeps the trace short.
type vector []float64

func (v vector) String() string { return fmt.Sprint([]float64(v[:min(len(v), modelSize)])) }

// update is what a device meant to send, which is all that the oracle reads.
type update struct {
	client, id string
	round      int64
	weight     float64
	values     vector
	// A row for windows has a region, one value, and a time unless that is its flaw.
	region string
	time   time.Time
	// flaw is the reason that its content deserves, if any.
	flaw schemas.Reason
	// masked is set once it has been sent to a secure pipeline.
	masked *maskedUpdate
	// tuned is set once it has been sent to a pipeline that fine-tunes.
	tuned *tunedUpdate
}

// loss is the metric that it is sent with, which is NaN if that is its flaw.
func (u update) loss() float64 { return u.values[modelSize-1] }

// message is a value, whole or in chunks.
type message struct {
	rows   []update
	chunks int
}

// record is one record of the updates topic: chunk number part of a message, or
// with part 0 all of it.
type record struct {
	*message
	part    int
	arrived time.Time
	wire    sources.Record
}

// fleet is the devices, and the topic that they send to.
type fleet struct {
	*world
	source *sources.Memory
	log    [][]record
	sent   [][]update
	// uploads are the chunks that devices have yet to send.
	uploads []*upload
	serial  int
	// down marks the partitions that cannot be read.
	down map[int32]bool
}

type upload struct {
	partition int32
	left      []record
}

func newFleet(w *world) *fleet {
	return &fleet{world: w, source: sources.NewMemory(w.plan.partitions), log: make([][]record, w.plan.partitions), down: map[int32]bool{}}
}

func (f *fleet) moves() []move {
	if f.calm {
		return nil
	}
	moves := []move{{f.plan.traffic, f.sendNew}, {0.005, f.addPartition}, {0.03, f.beginOutage}}
	if len(f.sent) > 0 {
		moves = append(moves, move{f.plan.traffic / 3, f.resend})
	}
	if len(f.uploads) > 0 {
		moves = append(moves, move{f.plan.traffic, f.sendChunk})
	}
	if len(f.down) > 0 {
		moves = append(moves, move{0.2, func() { f.note("the outage ends"); clear(f.down) }})
	}
	return moves
}

func (f *fleet) anyPartition() int32 { return f.random.Int32N(int32(len(f.log))) }

func (f *fleet) ends() (ends []position) {
	for partition, records := range f.log {
		ends = append(ends, position{Partition: int32(partition), Offset: int64(len(records))})
	}
	return ends
}

func (f *fleet) addPartition() {
	f.log = append(f.log, nil)
	f.send(int32(len(f.log)-1), f.newRows())
}

func (f *fleet) beginOutage() {
	partition := f.anyPartition()
	f.counts["source outage"]++
	f.note("partition %d is down", partition)
	f.down[partition] = true
}

func (f *fleet) newUpdate() update {
	f.serial++
	u := update{client: fmt.Sprint("c", f.random.IntN(f.plan.clients)), weight: pick[float64](f.world, 0, 1, 1, 2, 7, 30), values: f.trained()}
	if f.chance(0.7) {
		u.round = max(1, f.ledger.round()+1+pick[int64](f.world, 0, 0, 0, 0, 0, 1, 1, 2, 4, -1, -1, -2, -4))
	}
	if f.chance(0.6) {
		u.id = fmt.Sprint("u", f.serial)
	}
	switch {
	case f.chance(0.04):
		u.values[modelSize-1], u.flaw = math.NaN(), schemas.ReasonNonFinite
	case f.chance(0.03):
		u.weight, u.flaw = -1, schemas.ReasonBadWeight
	}
	return u
}

const oddClient = "odd"

// newRows gives the content of one message.
func (f *fleet) newRows() []update {
	if f.plan.windows {
		return f.newReadings()
	}
	rows := []update{f.newUpdate()}
	switch {
	case f.plan.oddFirst && (len(f.sent) == 0 || f.chance(0.05)):
		rows[0] = update{client: oddClient, weight: 1, values: f.vector()[1:], flaw: schemas.ReasonSchema}
	case f.chance(0.04):
		rows[0].flaw = schemas.ReasonMalformed
	case f.chance(0.04) && f.plan.initial != nil && f.plan.fixed == 0 && rows[0].flaw == "":
		rows[0].values, rows[0].flaw = rows[0].values[1:], schemas.ReasonSchema
	default:
		for range pick(f.world, 0, 0, 0, 1, 4) {
			rows = append(rows, f.newUpdate())
		}
	}
	return rows
}

func (f *fleet) sendNew() {
	rows := f.newRows()
	f.sent = append(f.sent, rows)
	f.transmit(rows)
}

func (f *fleet) resend() {
	f.counts["resend"]++
	f.transmit(pick(f.world, f.sent[max(0, len(f.sent)-6):]...))
}

func (f *fleet) transmit(rows []update) {
	if f.chance(0.2) {
		f.beginUpload(rows)
	} else {
		f.send(f.anyPartition(), rows)
	}
}

func (f *fleet) send(partition int32, rows []update) {
	f.append(partition, record{message: &message{rows: rows}, wire: sources.Record{Value: f.encode(rows)}})
}

func (f *fleet) encode(rows []update) []byte {
	if rows[0].flaw == schemas.ReasonMalformed {
		return []byte("hello world")
	}
	if f.plan.windows {
		return f.encodeReadings(rows)
	}
	if f.plan.secure {
		return f.encodeMasked(rows)
	}
	if f.plan.tuning != nil {
		return f.encodeTuned(rows)
	}
	var updates []schemas.ClientUpdate
	for _, u := range rows {
		sent := schemas.ClientUpdate{ClientID: u.client, UpdateID: u.id, Round: u.round, Weight: &u.weight, Variables: f.plan.variablesOf(u.values)}
		if f.plan.usual != nil {
			sent.Metrics = map[string]float64{"loss": u.loss(), "unlisted": 1}
		}
		updates = append(updates, sent)
	}
	data, err := schemas.EncodeUpdates(updates...)
	f.must(err)
	return data
}

// beginUpload cuts a value into chunks in any order, perhaps with one missing.
func (f *fleet) beginUpload(rows []update) {
	f.serial++
	data, m := f.encode(rows), &message{rows: rows, chunks: pick(f.world, 2, 3)}
	info := chunk.Info{ID: fmt.Sprint("m", f.serial), Count: m.chunks, CRC: chunk.Checksum(data)}
	if f.chance(0.1) {
		info.CRC, m.rows = info.CRC+1, []update{{flaw: schemas.ReasonMalformed}}
	}
	u := &upload{partition: f.anyPartition()}
	for _, i := range f.random.Perm(m.chunks) {
		info.Index = i + 1
		wire := sources.Record{Value: data[i*len(data)/m.chunks : (i+1)*len(data)/m.chunks], Headers: info.Headers()}
		u.left = append(u.left, record{message: m, part: info.Index, wire: wire})
	}
	if f.chance(0.15) {
		u.left = u.left[1:]
	}
	f.uploads = append(f.uploads, u)
}

func (f *fleet) sendChunk() {
	u := pick(f.world, f.uploads...)
	f.append(u.partition, u.left[0])
	if f.chance(0.2) {
		f.append(u.partition, u.left[0])
	}
	u.left = u.left[1:]
	f.uploads = slices.DeleteFunc(f.uploads, func(u *upload) bool { return len(u.left) == 0 })
}

func (f *fleet) append(partition int32, r record) {
	r.arrived = time.Now()
	r.wire.Timestamp = r.arrived.UnixMilli()
	switch {
	case f.plan.brokerTime:
	case f.calm:
		r.wire.Timestamp += time.Hour.Milliseconds()
	default:
		// Devices' clocks disagree, which reorders the partitions.
		r.wire.Timestamp += pick[int64](f.world, 0, 0, -5000, 5000)
	}
	r.wire.Offset = f.source.Append(partition, r.wire)
	f.log[partition] = append(f.log[partition], r)
	f.note("partition %d offset %d: chunk %d/%d of %v", partition, r.wire.Offset, r.part, r.chunks, r.rows)
}

// fillRound sends enough new clients to close any round.
func (f *fleet) fillRound() {
	var rows []update
	for range 4 {
		f.serial++
		rows = append(rows, update{client: fmt.Sprint("new", f.serial), weight: 1, values: f.trained(), region: regions[0], time: time.Now()})
	}
	f.send(f.anyPartition(), rows)
}

type sourceClient struct{ *process }

func (c sourceClient) Bounds(ctx context.Context) (bounds map[sources.Partition]sources.Bounds, err error) {
	if failure := c.read("list the partitions", func() { bounds, err = c.world.fleet.source.Bounds(ctx) }); failure != nil {
		return nil, failure
	}
	return bounds, err
}

func (c sourceClient) Read(ctx context.Context, request sources.Request) (batch *sources.Batch, err error) {
	f := c.world.fleet
	// The long poll comes first, so that the scheduler decides what is read.
	_, _ = f.source.Read(ctx, request)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	failure := c.read(fmt.Sprint("fetch partition ", request.Partition.Index, " at ", request.Offset), func() {
		request.Wait, request.MaxBytes = 0, pick(f.world, 1, 3000, 0, 0)
		switch restored := f.retention.readRestored(request); {
		case f.down[request.Partition.Index] && !f.calm:
			err = errTimeout
		case restored != nil:
			batch = restored
		default:
			batch, err = f.source.Read(ctx, request)
		}
	})
	if failure != nil {
		return nil, failure
	}
	if batch != nil {
		batch.BrokerTime = f.plan.brokerTime
	}
	return batch, err
}
