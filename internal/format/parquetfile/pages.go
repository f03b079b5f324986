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

	// The entry in hand, if there is one. A null has no value.
	hasEntry               bool
	repetition, definition int
	value                  []byte
	// highest is the definition level of an entry that has a value.
	highest int

	// The entries that follow it in the chunk, and in the page.
	left, leftInPage         int64
	repetitions, definitions runs
	values                   values
	dictionary               *values
	// page and dictionaryPage hold the bytes that those point into.
	page, dictionaryPage spool.Pager
	// counted is what memory.taken has of this chunk.
	counted int
	// spilled, once set, has the entries in place of the pages.
	spilled *bufio.Reader
}

func newChunk(file io.ReaderAt, column *parquet.Column, metadata *format.ColumnMetaData, memory *pageMemory) *chunk {
	start := metadata.DataPageOffset
	if metadata.DictionaryPageOffset > 0 {
		start = min(start, metadata.DictionaryPageOffset)
	}
	input := bufio.NewReaderSize(io.NewSectionReader(file, start, metadata.TotalCompressedSize), 1024)
	return &chunk{
		column: column, kind: column.Type().Kind(), metadata: metadata, memory: memory, left: metadata.NumValues,
		highest: column.MaxDefinitionLevel(),
		input:   input, headers: thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(input)),
	}
}

// close frees the pages.
func (c *chunk) close() {
	c.page.Reset()
	c.dictionaryPage.Reset()
	c.value, c.repetitions, c.definitions, c.values, c.dictionary = nil, runs{}, runs{}, values{}, nil
	c.count()
}

// count tells memory what the chunk now holds.
func (c *chunk) count() {
	held := c.page.Taken() + c.dictionaryPage.Taken() + c.values.decoded
	if c.dictionary != nil {
		held += c.dictionary.decoded
	}
	c.memory.taken += held - c.counted
	c.counted = held
}

// advance takes the next entry in hand. The value of the one before is then gone.
func (c *chunk) advance() (err error) {
	c.hasEntry = c.left > 0
	if !c.hasEntry {
		return nil
	}
	if c.spilled == nil && c.leftInPage <= 0 {
		err = c.nextDataPage()
		if err == nil && c.memory.taken > c.memory.budget {
			err = c.spill()
		}
		if err != nil {
			return err
		}
	}
	c.left--
	if c.spilled != nil {
		return c.readSpilled()
	}
	return c.decodeEntry()
}

func (c *chunk) decodeEntry() (err error) {
	if c.leftInPage <= 0 {
		if err := c.nextDataPage(); err != nil {
			return err
		}
	}
	c.leftInPage--
	if c.repetition, err = c.repetitions.next(); err != nil {
		return err
	}
	c.value = nil
	if c.definition, err = c.definitions.next(); err == nil && c.definition >= c.highest {
		c.value, err = c.values.next()
	}
	return err
}

func (c *chunk) nextDataPage() (err error) {
	for c.leftInPage <= 0 && err == nil {
		err = c.readPage()
	}
	c.count()
	return err
}

func (c *chunk) readPage() error {
	c.page.Reset()
	var header format.PageHeader
	if err := c.headers.Decode(&header); err != nil {
		return fmt.Errorf("a page's header: %w", err)
	}
	size := int(header.UncompressedPageSize)
	if int64(header.CompressedPageSize) > c.metadata.TotalCompressedSize {
		return errors.New("a page is larger than its column")
	}
	// A page that is compressed whole is not needed as it was stored.
	var stored spool.Pager
	defer stored.Reset()
	memory := &stored
	if c.metadata.Codec == format.Uncompressed || header.Type == format.DataPageV2 {
		memory = &c.page
	}
	data, err := c.allocate(memory, int(header.CompressedPageSize))
	if err != nil {
		return err
	}
	checksum := crc32.NewIEEE()
	if err := spool.Fill(data, io.TeeReader(c.input, checksum)); err != nil {
		return err
	}
	if header.CRC != 0 && uint32(header.CRC) != checksum.Sum32() {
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

func (c *chunk) allocate(memory *spool.Pager, size int) ([]byte, error) {
	if size < 0 || size > c.memory.maxPage {
		return nil, fmt.Errorf("a page declares %d bytes", size)
	}
	data, err := memory.Take(size)
	if err != nil {
		return nil, unsupported("%w", err)
	}
	return data, nil
}

func (c *chunk) decompress(data []byte, size int) ([]byte, error) {
	// Writers leave out the values of a page of nulls, which no codec takes for sound.
	if c.metadata.Codec == format.Uncompressed || len(data) == 0 {
		return data, nil
	}
	if int64(size) > c.metadata.TotalUncompressedSize || declaredSize(c.metadata.Codec, data) > uint64(size) {
		return nil, errPageSizes
	}
	room, err := c.allocate(&c.page, size)
	if err != nil {
		return nil, err
	}
	if size > spool.HeapLimit {
		return expandInSteps(c.metadata.Codec, room, data)
	}
	return parquet.LookupCompressionCodec(c.metadata.Codec).Decode(room, data)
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
	data, err := c.decompress(data, size)
	if err != nil {
		return err
	}
	c.dictionaryPage.Reset()
	c.dictionaryPage, c.page = c.page, spool.Pager{}
	c.dictionary, err = newDictionary(c.column.Type(), data, int(header.NumValues))
	return err
}

func (c *chunk) readVersion1(header *format.DataPageHeader, data []byte, size int) error {
	data, err := c.decompress(data, size)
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
	c.values, err = c.newValues(encoding, slices.Clip(data), min(int(entries), c.memory.maxPage))
	return err
}

func newLevels(data []byte, highest int) runs {
	return runs{data: data, width: bits.Len(uint(highest))}
}
