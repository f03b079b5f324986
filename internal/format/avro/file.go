package avro

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

const (
	// maxHeader leaves room for a writer's other metadata.
	maxHeader = 4 * MaxSchemaSize
	// maxRecord bounds a datum, and the datums of a Record.
	maxRecord = 16 << 20
)

// Datum is one value of a file. It is valid while it is being visited.
type Datum struct {
	file   *fileReader
	data   []byte
	values int
}

// Decode adds the datum's rows.
func (d Datum) Decode(rows *cell.Rows) error { return d.file.schema.Decode(d.data, rows) }

// EachDatum streams a container file, whose blocks may be of any size.
func EachDatum(file io.Reader, visit func(Datum) error) error {
	source := bufio.NewReaderSize(file, maxHeader)
	start, err := source.Peek(maxHeader)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	in := newInput(bytes.Clone(start))
	f := &fileReader{header: in.header(), visit: visit}
	if in.err != nil {
		return fmt.Errorf("the Avro header is damaged, or has more than %d MiB", maxHeader>>20)
	}
	if _, err := source.Discard(len(start) - len(in.data)); err != nil {
		return err
	}
	if f.schema, err = Parse(string(f.header.schema)); err != nil {
		return err
	}
	open, err := newCodec(f.header.codec)
	if err != nil {
		return err
	}
	for number := 1; ; number++ {
		if _, err := source.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		if err := f.block(source, open); f.visitErr != nil {
			return f.visitErr
		} else if err != nil {
			return fmt.Errorf("block %d of the Avro file: %w", number, err)
		}
	}
}

type fileReader struct {
	header   header
	schema   *Schema
	visit    func(Datum) error
	visitErr error
	// unread has the start of what is left of a block, decompressed.
	unread bytes.Buffer
}

var errCutShort = errors.New("the file ends within it")

func (f *fileReader) block(source *bufio.Reader, open codec) error {
	datums, countErr := binary.ReadVarint(source)
	size, sizeErr := binary.ReadVarint(source)
	if countErr != nil || sizeErr != nil || datums < 0 || size < 0 {
		return errors.New("its count or size is damaged")
	}
	stored := &io.LimitedReader{R: source, N: size}
	data, err := open(stored)
	for ; datums > 0 && err == nil; datums-- {
		err = f.datum(data)
	}
	if err != nil {
		return err
	}
	// Reading to the end has the codec verify its checksum.
	if _, err := f.unread.ReadFrom(io.LimitReader(data, 1)); err != nil {
		return err
	}
	if f.unread.Len() > 0 {
		return errors.New("it holds more data than its count of rows needs")
	}
	// Some writers leave part of a zlib checksum after a deflate stream.
	if _, err := io.Copy(io.Discard, stored); err != nil {
		return err
	}
	marker := make([]byte, syncSize)
	if _, err := io.ReadFull(source, marker); err != nil {
		return errCutShort
	}
	if !bytes.Equal(marker, f.header.sync) {
		return errNoSync
	}
	return nil
}

// datum takes a block's next datum, reading on until it has the whole of it.
func (f *fileReader) datum(block io.Reader) error {
	for {
		in := newInput(f.unread.Bytes())
		in.skip(in.begin(f.schema.root))
		switch {
		case in.err == nil && len(in.data) == in.size:
			return errors.New("its rows hold no data")
		case in.err == nil:
			f.visitErr = f.visit(Datum{f, f.unread.Next(in.size - len(in.data)), in.values})
			return f.visitErr
		case !errors.Is(in.err, errShort):
			return in.err
		case in.size >= maxRecord:
			return cell.TooLarge("a row has more than %d MiB", maxRecord>>20)
		}
		wanted := min(max(in.size, 64<<10), maxRecord-in.size)
		if read, err := f.unread.ReadFrom(io.LimitReader(block, int64(wanted))); err != nil {
			return err
		} else if read == 0 {
			return errShort
		}
	}
}
