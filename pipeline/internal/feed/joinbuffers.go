package feed

import (
	"sync"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// maxSpareFile bounds the disk that is kept between joins.
const maxSpareFile = 256 << 20

// spareHeap holds *spool.Buffer. Without reuse each update would be garbage of
// its own size, and the heap's peak would rise with the number of clients.
var spareHeap sync.Pool

// joinBuffers gives joined values their memory. It keeps the last one's file, since
// a new file's page faults take longer than all the other work on an update.
type joinBuffers struct {
	spareFile *spool.Buffer
	closed    bool
}

func (b *joinBuffers) take(dir string, size int64) (*Joined, error) {
	var buffer *spool.Buffer
	// Updates of one model differ a little, by their ids.
	roomy := size + min(size/64, 64<<10)
	if size <= spool.HeapLimit {
		buffer, _ = spareHeap.Get().(*spool.Buffer)
		roomy = min(roomy, spool.HeapLimit)
	} else {
		buffer, b.spareFile = b.spareFile, nil
	}
	if buffer == nil || int64(len(buffer.Bytes())) < size || int64(len(buffer.Bytes())) > 2*size {
		discard(buffer)
		var err error
		if buffer, err = spool.New(dir, roomy); err != nil {
			return nil, err
		}
	}
	return &Joined{Value: buffer.Bytes()[:size], free: func() { b.giveBack(buffer) }}, nil
}

// takeMemory serves when the disk is full. Nothing of it is kept for the next value.
func takeMemory(size int64) (*Joined, error) {
	buffer, err := spool.InMemory(size)
	if err != nil {
		return nil, err
	}
	return &Joined{Value: buffer.Bytes(), free: func() { discard(buffer) }}, nil
}

func (b *joinBuffers) giveBack(buffer *spool.Buffer) {
	size := len(buffer.Bytes())
	switch {
	case size <= spool.HeapLimit:
		spareHeap.Put(buffer)
	case size <= maxSpareFile && b.spareFile == nil && !b.closed:
		b.spareFile = buffer
	default:
		discard(buffer)
	}
}

// close leaves values that are in use alone, and frees each when it is closed.
func (b *joinBuffers) close() {
	discard(b.spareFile)
	*b = joinBuffers{closed: true}
}

func discard(buffer *spool.Buffer) {
	if buffer != nil {
		// Unmapping fails only for an address that was never mapped.
		_ = buffer.Close()
	}
}
