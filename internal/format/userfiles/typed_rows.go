package userfiles

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/kernels/half"
)

func readParquetRows(original, content io.Reader, visit func(row) error) error {
	return withFile(original, content, func(file *io.SectionReader) error { return readParquetAt(file, file.Size(), visit) })
}

// guarded turns the library's panics at a damaged file into errors.
func guarded(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			err = fmt.Errorf("the Parquet file is damaged or cut short: %w", err)
		}
	}()
	return read()
}

func readParquetAt(input io.ReaderAt, size int64, visit func(row) error) error {
	var groups []parquet.RowGroup
	var table parquetTable
	if err := guarded(func() error {
		file, err := parquet.OpenFile(input, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
		if err == nil {
			groups = file.RowGroups()
			table.addLeaves(file.Root(), nil, nil, 0)
		}
		return err
	}); err != nil {
		return err
	}
	for _, group := range groups {
		if err := table.readGroup(group, visit); err != nil {
			return err
		}
	}
	return nil
}

type parquetTable struct {
	names  []string
	leaves []parquetLeaf
}

type parquetLeaf struct {
	logical format.LogicalTypeValue
	// lists has, for each level of lists, the definition level of an item.
	lists []int
	// kind is that of a list's elements.
	kind kind
}

// addLeaves names each leaf by its path, less the wrappers of lists.
func (t *parquetTable) addLeaves(parent *parquet.Column, path []string, lists []int, wrappers int) {
	for _, child := range parent.Columns() {
		path, lists, wrappers := slices.Clone(path), slices.Clone(lists), wrappers
		if wrappers == 0 || (wrappers == 1 && len(parent.Columns()) > 1) {
			path, wrappers = append(path, child.Name()), 0
		} else {
			wrappers--
		}
		if child.Repeated() {
			lists = append(lists, child.MaxDefinitionLevel())
		}
		if !child.Leaf() {
			if inner := child.Columns(); len(inner) == 1 && inner[0].Repeated() {
				wrappers = 2
			}
			t.addLeaves(child, path, lists, wrappers)
			continue
		}
		leaf := parquetLeaf{lists: lists, kind: floatKind}
		if logical := child.Type().LogicalType(); logical != nil {
			leaf.logical = logical.Value
		}
		if physical := child.Type().Kind(); physical == parquet.Float || is[*format.Float16Type](leaf.logical) {
			leaf.kind = float32Kind
		} else if physical <= parquet.Int64 && !is[*format.DecimalType](leaf.logical) {
			leaf.kind = intKind
		}
		name := strings.Join(path, "/")
		if strings.HasPrefix(name, "__index_level_") {
			name = ""
		}
		t.names, t.leaves = append(t.names, name), append(t.leaves, leaf)
	}
}

func (t *parquetTable) readGroup(group parquet.RowGroup, visit func(row) error) error {
	var reader parquet.Rows
	if err := guarded(func() error { reader = group.Rows(); return nil }); err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	buffer := make([]parquet.Row, 16)
	for seen := int64(0); seen < group.NumRows(); {
		var rows []row
		err := guarded(func() error {
			n, err := reader.ReadRows(buffer)
			for _, values := range buffer[:n] {
				rows = append(rows, t.rowOf(values))
			}
			seen += int64(n)
			if n == 0 && (err == nil || errors.Is(err, io.EOF)) {
				return io.ErrUnexpectedEOF
			}
			return err
		})
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for _, r := range rows {
			if err := visit(r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *parquetTable) rowOf(values parquet.Row) row {
	r := row{names: t.names, cells: make([]value, len(t.names))}
	values.Range(func(i int, values []parquet.Value) bool {
		if leaf := &t.leaves[i]; leaf.lists == nil {
			r.cells[i] = leaf.scalar(values[0])
		} else {
			r.cells[i] = leaf.list(values, 0)
		}
		return true
	})
	return r
}

func (l *parquetLeaf) list(values []parquet.Value, level int) value {
	list := value{kind: l.kind, depth: uint8(len(l.lists) - level)}
	switch defined := values[0].DefinitionLevel(); {
	case defined < l.lists[level]-1:
		return value{}
	case defined < l.lists[level]:
		return list
	}
	for len(values) > 0 {
		end := 1
		for end < len(values) && values[end].RepetitionLevel() > level+1 {
			end++
		}
		if list.depth > 1 {
			item := l.list(values[:end], level+1)
			if item.kind == textKind || item.kind == misfitKind {
				return item
			}
			list.items = append(list.items, item)
		} else if item := l.scalar(values[0]); item.kind == textKind {
			return textValue("[...]")
		} else if x, ok := item.number(); ok {
			list.numbers = append(list.numbers, x)
		} else {
			return misfitValue("[...]")
		}
		values = values[end:]
	}
	return list
}

func is[T any](x any) bool {
	_, ok := x.(T)
	return ok
}

const secondsPerDay = 24 * 60 * 60

func (l *parquetLeaf) scalar(v parquet.Value) value {
	if v.IsNull() {
		return value{}
	}
	switch logical := l.logical.(type) {
	case *format.DecimalType:
		return decimalValue(v, logical.Scale)
	case *format.DateType:
		return timeValue(time.Unix(int64(v.Int32())*secondsPerDay, 0))
	case *format.TimestampType:
		if is[*format.MilliSeconds](logical.Unit.Value) {
			return timeValue(time.UnixMilli(v.Int64()))
		} else if is[*format.MicroSeconds](logical.Unit.Value) {
			return timeValue(time.UnixMicro(v.Int64()))
		}
		return timeValue(time.Unix(0, v.Int64()))
	case *format.Float16Type:
		return value{kind: float32Kind, bits: math.Float64bits(float64(half.FromFloat16(le.Uint16(v.ByteArray()))))}
	case *format.UUIDType:
		b := v.ByteArray()
		return textValue(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
	case *format.IntType:
		return integerValue(v, !logical.IsSigned)
	case *format.StringType, *format.EnumType, *format.JsonType:
		return textValue(textfile.String(v.ByteArray()))
	default:
		return physicalValue(v)
	}
}

func physicalValue(v parquet.Value) value {
	const julianEpoch = 2440588
	switch v.Kind() {
	case parquet.Boolean:
		return boolValue(v.Boolean())
	case parquet.Int96:
		words := v.Int96()
		return timeValue(time.Unix((int64(words[2])-julianEpoch)*secondsPerDay, int64(words[1])<<32|int64(words[0])))
	case parquet.Float:
		return value{kind: float32Kind, bits: math.Float64bits(float64(v.Float()))}
	case parquet.Double:
		return floatValue(v.Double())
	case parquet.Int32, parquet.Int64:
		return integerValue(v, false)
	default:
		return misfitValue(string(v.ByteArray()))
	}
}

func integerValue(v parquet.Value, unsigned bool) value {
	switch {
	case v.Kind() == parquet.Int32 && unsigned:
		return intValue(int64(v.Uint32()))
	case v.Kind() == parquet.Int32:
		return intValue(int64(v.Int32()))
	case unsigned && v.Int64() < 0:
		return misfitValue(strconv.FormatUint(v.Uint64(), 10))
	default:
		return intValue(v.Int64())
	}
}

func decimalValue(v parquet.Value, scale int32) value {
	unscaled := new(big.Int)
	if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
		unscaled.SetInt64(int64(integerValue(v, false).bits))
	} else if b := v.ByteArray(); unscaled.SetBytes(b).Sign() != 0 && b[0] >= 0x80 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	text := unscaled.String()
	if scale != 0 {
		text = fmt.Sprintf("%se%d", text, -scale)
	}
	if number, ok := plainNumber(text); ok {
		return number
	}
	return misfitValue(text)
}

func readCSVRows(text io.Reader, named bool, rows *typer) error {
	file, err := openCSV(text, named, rows.columns)
	if err != nil || file.names == nil {
		return err
	}
	if _, err := rows.columns.plan(file.names, true); err != nil {
		return atLine(file.headerLine, err)
	}
	rows.delimiter = file.separator
	return file.eachRow(func(texts csvRow) error {
		r := row{texts.line, file.names, make([]value, len(file.names))}
		for i, text := range texts.cells {
			if text != "" {
				r.cells[i] = value{kind: rawKind, text: text}
			}
		}
		return rows.add(r)
	})
}
