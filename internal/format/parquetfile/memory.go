package parquetfile

import (
	"fmt"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

const (
	// heapForPages is in bytes. Each column has a page and a dictionary open at once,
	// which in a wide table come to far more.
	heapForPages = 48 << 20
	// leastSpooled is the size of a page that is worth a file.
	leastSpooled = 32 << 10
)

// pageMemory keeps the pages of all columns on the heap, and then in temporary files.
type pageMemory struct{ maxPage, taken int }

func (m *pageMemory) take(size int) (*spool.Buffer, error) {
	if size < 0 || size > m.maxPage {
		return nil, fmt.Errorf("a page declares %d bytes", size)
	}
	allocate := spool.New
	if m.taken+size > heapForPages && size >= leastSpooled {
		allocate = spool.InFile
	}
	buffer, err := allocate("", int64(size))
	if err != nil {
		return nil, unsupported("%w", err)
	}
	m.taken += size
	return buffer, nil
}

func (m *pageMemory) release(buffers []*spool.Buffer) {
	for _, buffer := range buffers {
		m.taken -= len(buffer.Bytes())
		_ = buffer.Close() // unmapping what was mapped does not fail
	}
}
