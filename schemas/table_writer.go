package schemas

import (
	"encoding/binary"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
)

// WithRound gives the table with a first column, `round`.
func (t Table) WithRound(round int64) Table {
	first := TableColumn{Name: roundColumn, Type: IntCell, Values: slices.Repeat([]any{round}, t.Rows())}
	return Table{append([]TableColumn{first}, t.Columns...)}
}

// WriteArrow writes the table as an Arrow IPC stream.
func (t Table) WriteArrow(w io.Writer) error {
	if err := t.Check(); err != nil {
		return notEncodable(nil, "%v", err)
	}
	return writeStream(w, t.Rows(), t.arrowColumns(), nil)
}

// WriteArrowFile writes the table as an Arrow IPC file, also known as Feather.
func (t Table) WriteArrowFile(w io.Writer) error {
	if err := t.Check(); err != nil {
		return notEncodable(nil, "%v", err)
	}
	batch := newBatch(t.Rows(), t.arrowColumns())
	writer, err := ipc.NewFileWriter(&positionWriter{Writer: w}, ipc.WithSchema(batch.Schema()))
	if err != nil {
		return err
	}
	if err := writer.Write(batch); err != nil {
		return err
	}
	return writer.Close()
}

// positionWriter serves Arrow's file writer, which seeks only to learn where it is.
type positionWriter struct {
	io.Writer
	position int64
}

func (w *positionWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	w.position += int64(n)
	return n, err
}

func (w *positionWriter) Seek(int64, int) (int64, error) { return w.position, nil }

var arrowCellTypes = [...]arrow.DataType{
	TextCell: arrow.BinaryTypes.String, IntCell: arrow.PrimitiveTypes.Int64,
	FloatCell: arrow.PrimitiveTypes.Float64, TimeCell: arrow.FixedWidthTypes.Timestamp_ms,
}

func (t Table) arrowColumns() []arrowColumn {
	columns := make([]arrowColumn, len(t.Columns))
	for n, column := range t.Columns {
		present := make([]bool, t.Rows())
		var texts []string
		var words []byte
		for i, value := range column.Values {
			present[i] = value != nil
			if column.Type == TextCell {
				text, _ := value.(string)
				texts = append(texts, text)
			} else {
				words = binary.LittleEndian.AppendUint64(words, cellBits(value))
			}
		}
		if column.Type == TextCell {
			columns[n] = bytesColumn(column.Name, arrowCellTypes[TextCell], present, texts...)
		} else {
			columns[n] = newColumn(column.Name, arrowCellTypes[column.Type], present, nil, words)
		}
	}
	return columns
}

func cellBits(value any) uint64 {
	switch value := value.(type) {
	case int64:
		return uint64(value)
	case float64:
		return math.Float64bits(value)
	case time.Time:
		return uint64(value.UnixMilli())
	default:
		return 0
	}
}

// WriteJSONLines writes each row as an object on a line of its own.
func (t Table) WriteJSONLines(w io.Writer) error {
	if err := t.Check(); err != nil {
		return notEncodable(nil, "%v", err)
	}
	encoder := arrowjson.Encoder{Writer: w}
	for row := range t.Rows() {
		t.encodeRow(&encoder, row)
		encoder.Raw("\n")
	}
	return encoder.Flush()
}

// writeTableRelease writes {"round": N, "rows": [...]} as one line.
func writeTableRelease(w io.Writer, round int64, table Table) error {
	if err := table.Check(); err != nil {
		return notEncodable(nil, "%v", err)
	}
	encoder := arrowjson.Encoder{Writer: w}
	encoder.Raw(`{"round":` + strconv.FormatInt(round, 10) + `,"rows":[`)
	for row := range table.Rows() {
		encoder.Comma(row)
		table.encodeRow(&encoder, row)
	}
	encoder.Raw("]}\n")
	return encoder.Flush()
}

func (t Table) encodeRow(e *arrowjson.Encoder, row int) {
	e.Raw("{")
	for i, column := range t.Columns {
		e.Key(i, column.Name)
		switch value := column.Values[row].(type) {
		case int64:
			e.Raw(strconv.FormatInt(value, 10))
		case float64:
			encodeJSON(e, Scalar(value))
		default:
			encodeJSON(e, value)
		}
	}
	e.Raw("}")
}
