package gateway

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/fedstreamer/streamer/internal/system/spool"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// A body of up to maxHeapBody stays on the heap, while all those together
	// take at most heapBudget.
	maxHeapBody = 1 << 20
	heapBudget  = 64 << 20
)

// store reserves room for bodies as their bytes arrive, and none for a declared length.
type store struct {
	heap, disk *semaphore.Weighted
}

// body collects bytes, on the heap or in a file that has no name.
type body struct {
	store       *store
	size, limit int64
	// share is the sender's part of the disk budget.
	share *semaphore.Weighted

	heap []byte
	file *os.File
	// onDisk is what the body has taken of the disk budget.
	onDisk int64
	mapped []byte
}

func (s *store) newBody(limit int64, share *semaphore.Weighted) *body {
	return &body{store: s, limit: limit, share: share}
}

func errBodySize(limit int64) error { return tooLarge("the limit is %d bytes", limit) }

func (b *body) Write(data []byte) (int, error) {
	b.size += int64(len(data))
	if b.size > b.limit {
		return 0, errBodySize(b.limit)
	}
	if b.file == nil && b.growHeap() {
		b.heap = append(b.heap, data...)
		return len(data), nil
	}
	if !b.share.TryAcquire(b.size - b.onDisk) {
		return 0, rateLimited("this client's uploads in progress fill its share of the gateway's disk")
	}
	if !b.store.disk.TryAcquire(b.size - b.onDisk) {
		b.share.Release(b.size - b.onDisk)
		return 0, unavailable("the gateway has no room for more uploads at the moment")
	}
	b.onDisk = b.size
	if b.file == nil {
		if err := b.moveToFile(); err != nil {
			return 0, err
		}
	}
	return b.file.Write(data)
}

func (b *body) growHeap() bool {
	if b.size <= int64(cap(b.heap)) {
		return true
	}
	room := min(max(b.size, 4*int64(cap(b.heap))), maxHeapBody)
	if b.size > room || !b.store.heap.TryAcquire(room-int64(cap(b.heap))) {
		return false
	}
	b.heap = append(make([]byte, 0, room), b.heap...)
	return true
}

func (b *body) freeHeap() {
	b.store.heap.Release(int64(cap(b.heap)))
	b.heap = nil
}

func (b *body) moveToFile() (err error) {
	if b.file, err = spool.CreateUnlinked(os.TempDir(), "upload-"); err != nil {
		return err
	}
	defer b.freeHeap()
	_, err = b.file.Write(b.heap)
	return err
}

// bytes ends the writing. Its result is valid until close.
func (b *body) bytes() (_ []byte, err error) {
	if b.file == nil {
		return b.heap, nil
	}
	b.mapped, err = unix.Mmap(int(b.file.Fd()), 0, int(b.size), unix.PROT_READ, unix.MAP_SHARED)
	return b.mapped, err
}

func (b *body) close() {
	if b.mapped != nil {
		_ = unix.Munmap(b.mapped)
	}
	if b.file != nil {
		_ = b.file.Close()
	}
	b.freeHeap()
	b.store.disk.Release(b.onDisk)
	b.share.Release(b.onDisk)
}

// receive reads a request's body, which is valid only until use returns.
func (s *store) receive(c *call, limit int64, use func(data []byte) error) error {
	if c.request.ContentLength > limit {
		return errBodySize(limit)
	}
	body := s.newBody(limit, c.share.spool)
	defer body.close()
	if _, err := copyStream(body, c); err != nil {
		return err
	}
	data, err := body.bytes()
	if err != nil {
		return err
	}
	return use(data)
}

const gzipMagic = "\x1f\x8b\x08"

// gunzip expands a body into another, whose limits then apply.
func gunzip(into *body, data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, damagedGzip(err)
	}
	if _, err := io.Copy(into, damageMarker{reader}); err != nil {
		return nil, err
	}
	return into.bytes()
}

// damageMarker tells the sender's fault from the gateway's, such as a full disk.
type damageMarker struct{ gzipped io.Reader }

func (m damageMarker) Read(p []byte) (int, error) {
	n, err := m.gzipped.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damagedGzip(err)
	}
	return n, err
}

func damagedGzip(cause error) error {
	return schemas.Reject(schemas.ReasonMalformed, "the body's gzip is damaged: %v", cause)
}
