package feed

import (
	"context"
	"hash/crc32"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// Proxy is a source whose records are small stand-ins for those in the log.
type Proxy interface {
	sources.Source
	// Original gives the real record's size and Hash. The hash may be 0, for none,
	// unless the record is the first of its batch.
	Original(*sources.Record) (size int, hash uint32)
	// Join gives the stand-in for the chunked value completed at an offset.
	Join(ctx context.Context, partition sources.Partition, offset int64, chunks *ledger.Chunks) ([]byte, error)
}

// Hash covers a record's key, time and last bytes: its first are the Arrow
// schema, which all share.
func Hash(r *sources.Record) uint32 {
	hash := crc32.ChecksumIEEE(r.Key) ^ uint32(r.Timestamp)
	return crc32.Update(hash, crc32.IEEETable, r.Value[max(0, len(r.Value)-1024):])
}

// originals describes records as they are in the log, through any proxy.
type originals struct{ proxy Proxy }

func originalsOf(source sources.Source) originals {
	proxy, _ := source.(Proxy)
	return originals{proxy}
}

func (o originals) valueSize(r *sources.Record) int {
	if o.proxy == nil {
		return len(r.Value)
	}
	size, _ := o.proxy.Original(r)
	return size
}

// newestFingerprint is of one of the records, which begin their batch.
func (o originals) newestFingerprint(records []sources.Record) ledger.Fingerprint {
	if last := o.fingerprint(&records[len(records)-1]); last.Hash != 0 {
		return last
	}
	return o.fingerprint(&records[0])
}

func (o originals) fingerprint(r *sources.Record) ledger.Fingerprint {
	if o.proxy == nil {
		return ledger.Fingerprint{Offset: r.Offset, Hash: Hash(r)}
	}
	_, hash := o.proxy.Original(r)
	return ledger.Fingerprint{Offset: r.Offset, Hash: hash}
}
