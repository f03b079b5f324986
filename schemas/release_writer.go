package schemas

import (
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
)

// WriteRelease writes an Arrow stream of one row: `round`, then the top-level
// members of a value tree that holds no Reference. A list becomes a struct
// whose names are its indexes, and a bare leaf the column `value`. A tree
// that holds tables gives their rows instead, stacked after a column `round`.
//
// The same value gives the same bytes, and tensors go to w uncopied.
func WriteRelease(w io.Writer, round int64, value any) error {
	if table, found, err := StackTables(value); err != nil {
		return err
	} else if found {
		return table.WithRound(round).WriteArrow(w)
	}
	members, err := releaseRow(round, value)
	if err != nil {
		return err
	}
	return writeStream(w, 1, releaseColumns(members))
}

func releaseColumns(members Struct) []arrowColumn {
	columns := make([]arrowColumn, len(members))
	for i, member := range members {
		columns[i] = releaseColumn(member.Name, member.Value)
	}
	return columns
}

func releaseColumn(name string, tree any) arrowColumn {
	if members, isContainer := membersOf(tree); isContainer {
		return structColumn(name, 1, releaseColumns(members))
	}
	present := []bool{true}
	switch leaf := tree.(type) {
	case Tensor:
		return tensorColumn(name, leaf, present, leaf.Data)
	case string:
		return bytesColumn(name, arrow.BinaryTypes.String, present, strings.ToValidUTF8(leaf, "\uFFFD"))
	case []byte:
		return bytesColumn(name, arrow.BinaryTypes.Binary, present, string(leaf))
	case time.Time:
		return newColumn(name, arrow.FixedWidthTypes.Timestamp_us, present, nil, Scalar(leaf.UnixMicro()).Data)
	case bool:
		bitmap := []byte{0}
		if leaf {
			bitmap[0] = 1
		}
		return newColumn(name, arrow.FixedWidthTypes.Boolean, present, nil, bitmap)
	default:
		return newColumn(name, arrow.Null, []bool{false}, nil)
	}
}

// WriteReleaseJSON writes the same row as WriteRelease, as one line of JSON
// with its newline. Tensors are nested arrays, floats take their shortest
// exact form, NaN and infinities are null, and []byte is base64. The rows of
// tables go in an array, `rows`, beside `round`.
func WriteReleaseJSON(w io.Writer, round int64, value any) error {
	if table, found, err := StackTables(value); err != nil {
		return err
	} else if found {
		return writeTableRelease(w, round, table.WithRound(round))
	}
	members, err := releaseRow(round, value)
	if err != nil {
		return err
	}
	encoder := arrowjson.Encoder{Writer: w}
	encodeJSON(&encoder, members)
	encoder.Raw("\n")
	return encoder.Flush()
}

func encodeJSON(e *arrowjson.Encoder, tree any) {
	switch node := tree.(type) {
	case Struct:
		e.Raw("{")
		for i, member := range node {
			e.Key(i, member.Name)
			encodeJSON(e, member.Value)
		}
		e.Raw("}")
	case []any:
		e.Raw("[")
		for i, item := range node {
			e.Comma(i)
			encodeJSON(e, item)
		}
		e.Raw("]")
	case Tensor:
		e.Tensor(node.DType.element(), node.Shape, node.Data)
	case string:
		e.String(node)
	case []byte:
		e.Binary(node)
	case time.Time:
		e.Time(node)
	case bool:
		e.Raw(strconv.FormatBool(node))
	default:
		e.Raw("null")
	}
}
