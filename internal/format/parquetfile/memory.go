package parquetfile

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// These are in bytes, for all columns together.
const (
	heapForPages  = 32 << 20
	heapForSpills = 8 << 20
)

// pageMemory is shared by the columns of a row group. Each has a page and a dictionary
// open at once, which in a wide table come to far more than the budget. The column that
// passes it is decoded to its end into a temporary file, and read from there.
type pageMemory struct {
	budget, maxPage, maxRow int
	columns, taken          int

	file    *os.File
	written int64
}

// closeFile is for the end of a row group.
func (m *pageMemory) closeFile() {
	if m.file != nil {
		_ = m.file.Close() // nothing in it is needed
	}
	m.file, m.written = nil, 0
}

// spill moves the entries that are left of a chunk to the file, and frees its pages.
// Each is two levels, a length and a value.
func (c *chunk) spill() (err error) {
	m := c.memory
	if m.file == nil {
		if m.file, err = spool.CreateUnlinked("", "streamer-"); err != nil {
			return unsupported("%w", err)
		}
	}
	start, out := m.written, bufio.NewWriterSize(m.file, 64<<10)
	rowSize, trimmedAt := 0, start
	for left := c.left; left > 0; left-- {
		if err := c.decodeEntry(); err != nil {
			return err
		}
		if c.repetition == 0 {
			rowSize = 0
		}
		rowSize += max(len(c.value), 1)
		if rowSize > m.maxRow {
			return errLargeRow
		}
		entry := append(out.AvailableBuffer(), byte(c.repetition), byte(c.definition))
		entry = append(binary.AppendUvarint(entry, uint64(len(c.value))), c.value...)
		if _, err := out.Write(entry); err != nil {
			return unsupported("%w", err)
		}
		m.written += int64(len(entry))
		// Only a dictionary is read out of order.
		if m.written-trimmedAt > spool.TrimStep || (c.values.dictionary != nil && left%spool.TrimTouches == 0) {
			spool.Trim()
			trimmedAt = m.written
		}
	}
	if err := out.Flush(); err != nil {
		return unsupported("%w", err)
	}
	c.close()
	c.spilled = bufio.NewReaderSize(io.NewSectionReader(m.file, start, m.written-start), min(heapForSpills/m.columns, 64<<10))
	return nil
}

func (c *chunk) readSpilled() error {
	levels, err := c.spilled.Peek(2)
	if err != nil {
		return err
	}
	c.repetition, c.definition = int(levels[0]), int(levels[1])
	_, _ = c.spilled.Discard(2) // they are buffered
	size, err := binary.ReadUvarint(c.spilled)
	if err != nil {
		return err
	}
	c.value = slices.Grow(c.value[:0], int(size))[:size]
	_, err = io.ReadFull(c.spilled, c.value)
	return err
}
