package parquetfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

// chunk goes through the entries of one column in one row group.
//
// parquet-go's own page reader would expand a whole page on the heap, to whatever
// size a damaged one declares. DuckDB's pages have up to 100 MB.
type chunk struct {
	column   *parquet.Column
	kind     parquet.Kind
	metadata *format.ColumnMetaData
	memory   *pageMemory
	input    *bufio.Reader
	headers  *thrift.Decoder

	// The levels of the entry in hand, if there is one.
	hasEntry               bool
	repetition, definition int

	// The entries that follow it in the chunk, and in the page.
	left, leftInPage         int64
	repetitions, definitions runs
	values                   values
	dictionary               *values
	// page and dictionaryPage hold the bytes that those point into.
	page, dictionaryPage []*spool.Buffer
}

func newChunk(file io.ReaderAt, column *parquet.Column, metadata *format.ColumnMetaData, memory *pageMemory) *chunk {
	start := metadata.DataPageOffset
	if metadata.DictionaryPageOffset > 0 {
		start = min(start, metadata.DictionaryPageOffset)
	}
	input := bufio.NewReaderSize(io.NewSectionReader(file, start, metadata.TotalCompressedSize), 1024)
	return &chunk{
		column: column, kind: column.Type().Kind(), metadata: metadata, memory: memory, left: metadata.NumValues,
		input: input, headers: thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(input)),
	}
}

func (c *chunk) close() {
	c.memory.release(c.page)
	c.memory.release(c.dictionaryPage)
}

// advance takes the next entry in hand. The value of the one before is then gone.
func (c *chunk) advance() (err error) {
	c.hasEntry = c.left > 0
	if !c.hasEntry {
		return nil
	}
	for c.leftInPage <= 0 {
		if err := c.readPage(); err != nil {
			return err
		}
	}
	c.left--
	c.leftInPage--
	if c.repetition, err = c.repetitions.next(); err != nil {
		return err
	}
	c.definition, err = c.definitions.next()
	return err
}

func (c *chunk) readPage() error {
	c.memory.release(c.page)
	c.page = nil
	var header format.PageHeader
	if err := c.headers.Decode(&header); err != nil {
		return fmt.Errorf("a page's header: %w", err)
	}
	size := int(header.UncompressedPageSize)
	if int64(header.CompressedPageSize) > c.metadata.TotalCompressedSize {
		return errors.New("a page is larger than its column")
	}
	data, err := c.allocate(int(header.CompressedPageSize))
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(c.input, data); err != nil {
		return err
	}
	if header.CRC != 0 && uint32(header.CRC) != crc32.ChecksumIEEE(data) {
		return errors.New("a page has the wrong checksum")
	}
	switch header.Type {
	case format.DictionaryPage:
		return c.readDictionary(&header.DictionaryPageHeader.V, data, size)
	case format.DataPage:
		return c.readVersion1(&header.DataPageHeader.V, data, size)
	case format.DataPageV2:
		return c.readVersion2(&header.DataPageHeaderV2.V, data, size)
	default:
		return nil
	}
}

// allocate gives room that lasts as long as the page.
func (c *chunk) allocate(size int) ([]byte, error) {
	buffer, err := c.memory.take(size)
	if err != nil {
		return nil, err
	}
	c.page = append(c.page, buffer)
	return buffer.Bytes(), nil
}

func (c *chunk) decompress(data []byte, size int) ([]byte, error) {
	// Writers leave out the values of a page of nulls, which no codec takes for sound.
	if c.metadata.Codec == format.Uncompressed || len(data) == 0 {
		return data, nil
	}
	if int64(size) > c.metadata.TotalUncompressedSize || declaredSize(c.metadata.Codec, data) > uint64(size) {
		return nil, errors.New("a page's sizes disagree")
	}
	room, err := c.allocate(size)
	if err != nil {
		return nil, err
	}
	return parquet.LookupCompressionCodec(c.metadata.Codec).Decode(room, data)
}

// decompressWhole also lets go of the page as it was stored.
func (c *chunk) decompressWhole(data []byte, size int) ([]byte, error) {
	data, err := c.decompress(data, size)
	last := len(c.page) - 1
	c.memory.release(c.page[:last])
	c.page = c.page[last:]
	return data, err
}

// declaredSize is what a codec would allocate before it has read anything.
func declaredSize(codec format.CompressionCodec, data []byte) (size uint64) {
	var frame zstd.Header
	if codec == format.Snappy {
		size, _ = binary.Uvarint(data)
	} else if codec == format.Zstd && frame.Decode(data) == nil {
		size = frame.FrameContentSize
	}
	return size
}

func (c *chunk) readDictionary(header *format.DictionaryPageHeader, data []byte, size int) error {
	data, err := c.decompressWhole(data, size)
	if err != nil {
		return err
	}
	c.memory.release(c.dictionaryPage)
	c.dictionaryPage, c.page = c.page, nil
	c.dictionary, err = newDictionary(c.column.Type(), data, int(header.NumValues))
	return err
}

func (c *chunk) readVersion1(header *format.DataPageHeader, data []byte, size int) error {
	data, err := c.decompressWhole(data, size)
	if err != nil {
		return err
	}
	var levels [2][]byte
	encodings := [2]format.Encoding{header.RepetitionLevelEncoding, header.DefinitionLevelEncoding}
	for i, highest := range [2]int{c.column.MaxRepetitionLevel(), c.column.MaxDefinitionLevel()} {
		if highest == 0 {
			continue
		}
		if encodings[i] != format.RLE {
			return unsupported("its levels have the obsolete encoding %s", encodings[i])
		}
		end := 4 + int(le.Uint32(data))
		levels[i], data = slices.Clip(data)[4:end], data[end:]
	}
	return c.beginPage(header.NumValues, levels[0], levels[1], header.Encoding, data)
}

func (c *chunk) readVersion2(header *format.DataPageHeaderV2, data []byte, size int) (err error) {
	middle := int(header.RepetitionLevelsByteLength)
	end := middle + int(header.DefinitionLevelsByteLength)
	values := data[end:]
	if !header.IsCompressed.Valid || header.IsCompressed.V {
		if values, err = c.decompress(values, size-end); err != nil {
			return err
		}
	}
	return c.beginPage(header.NumValues, data[:middle], data[middle:end], header.Encoding, values)
}

func (c *chunk) beginPage(entries int32, repetitions, definitions []byte, encoding format.Encoding, data []byte) (err error) {
	c.leftInPage = int64(entries)
	c.repetitions = newLevels(repetitions, c.column.MaxRepetitionLevel())
	c.definitions = newLevels(definitions, c.column.MaxDefinitionLevel())
	c.values, err = newValues(c.column.Type(), encoding, slices.Clip(data), min(int(entries), c.memory.maxPage), c.dictionary)
	return err
}

func newLevels(data []byte, highest int) runs {
	return runs{data: data, width: bits.Len(uint(highest))}
}
