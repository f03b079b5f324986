package copies

import (
	"bytes"
	"sort"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/sources"
)

const (
	packVersion int64 = 1
	// packWeight is the weight at which a pack is full.
	packWeight = 512 << 10
	// recordWeight is what a record counts beside its bytes. It bounds the index.
	recordWeight = 256
)

// pack is one value of the store: copies from one partition, in rising order.
type pack struct {
	owner     Owner
	partition sources.Partition
	copies    []recordCopy
	weight    int
	place     place
}

type recordCopy struct {
	sources.Record
	// from is the first of the offsets before the record that are known to hold none.
	from int64
}

func weigh(record *sources.Record) int {
	weight := recordWeight + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		weight += recordWeight/4 + len(header.Key) + len(header.Value)
	}
	return weight
}

// packer gathers copies into packs. It does not keep the records that it is given.
type packer struct {
	owner     Owner
	partition sources.Partition
	store     func(value []byte) error

	records, froms []any
	weight         int
}

func (p *packer) add(from int64, record *sources.Record) error {
	p.records, p.froms = append(p.records, recording.RecordTree(record)), append(p.froms, from)
	p.weight += weigh(record)
	if p.weight < packWeight {
		return nil
	}
	return p.flush()
}

func (p *packer) flush() error {
	if len(p.records) == 0 {
		return nil
	}
	var value bytes.Buffer
	err := valuecodec.Write(&value, map[string]any{
		"version": packVersion, "pipeline": p.owner.Pipeline, "term": p.owner.Term,
		"topic": p.partition.Topic, "partition": int64(p.partition.Index), "records": p.records, "from": p.froms,
	})
	p.records, p.froms, p.weight = nil, nil, 0
	if err != nil {
		return err
	}
	return p.store(value.Bytes())
}

// decodePack does not keep the bytes. A value that is no sound pack has no copies.
func decodePack(value []byte) *pack {
	decoded, _ := valuecodec.Read(bytes.Clone(value))
	tree, _ := decoded.(map[string]any)
	records, _ := tree["records"].([]any)
	froms, _ := tree["from"].([]any)
	if tree["version"] != packVersion || len(records) != len(froms) {
		return new(pack)
	}
	p := new(pack)
	p.owner.Pipeline, _ = tree["pipeline"].(string)
	p.owner.Term, _ = tree["term"].(int64)
	p.partition.Topic, _ = tree["topic"].(string)
	index, _ := tree["partition"].(int64)
	p.partition.Index = int32(index)
	for i, fields := range records {
		record, sound := recording.RecordOf(fields)
		from, hasFrom := froms[i].(int64)
		if !sound || !hasFrom || p.owner.Pipeline == "" || (i > 0 && record.Offset <= p.copies[i-1].Offset) {
			return new(pack)
		}
		p.copies, p.weight = append(p.copies, recordCopy{record, from}), p.weight+weigh(&record)
	}
	return p
}

// from gives the copies at and after an offset.
func (p *pack) from(offset int64) []recordCopy {
	return p.copies[sort.Search(len(p.copies), func(i int) bool { return p.copies[i].Offset >= offset }):]
}

// batchAt gives the records from an offset on, up to the first that was not copied.
func (p *pack) batchAt(offset int64) *sources.Batch {
	batch := &sources.Batch{Next: offset}
	for _, c := range p.from(offset) {
		if c.from > batch.Next {
			break
		}
		batch.Records, batch.Next, batch.Size = append(batch.Records, c.Record), c.Offset+1, batch.Size+weigh(&c.Record)
	}
	return batch
}
