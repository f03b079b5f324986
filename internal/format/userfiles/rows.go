package userfiles

import (
	"fmt"
	"io"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// RowVisitor takes a row under the file's own names. It may keep nothing but those. A
// list of Arrow has only the Kind of its Items: Text, or else Float64.
type RowVisitor func(names []string, cells []cell.Value, layout cell.Layout) error

// EachRow reads a file as Convert does, and visits its rows.
func EachRow(r io.Reader, name string, columns Columns, visit RowVisitor) error {
	reader, rows := &arrowipc.Reader{FromFile: true}, &cell.Rows{Unlimited: true}
	defer reader.Close()
	columns.folders = hiveColumns(name)
	visit = withFolders(columns.folders, visit)
	err := readFile(r, name, columns, visitor{
		arrow: func(part []byte, layout cell.Layout) error {
			reader.Scratch.Reset()
			if err := reader.Open(part); err != nil {
				return err
			}
			return eachArrowRow(reader, layout, visit)
		},
		json: func(text []byte, _ int) error {
			rows.Reset()
			scanner := jsonrows.NewScanner(text)
			if _, err := scanner.Next(rows); err != nil {
				return err
			}
			return eachEventRow(rows, visit)
		},
		brokenJSON: func([]byte) error { return nil },
		avro: func(datum avro.Datum) error {
			rows.Reset()
			if err := datum.Decode(rows); err != nil {
				return err
			}
			return eachEventRow(rows, visit)
		},
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func withFolders(folders []reading.Constant, visit RowVisitor) RowVisitor {
	return func(names []string, cells []cell.Value, layout cell.Layout) error {
		names, cells = slices.Clip(names), slices.Clip(cells)
		for _, folder := range reading.Lacking(names, folders) {
			names, cells = append(names, folder.Name), append(cells, folder.Cell())
		}
		return visit(names, cells, layout)
	}
}

func eachEventRow(rows *cell.Rows, visit RowVisitor) error {
	for row := range rows.Len() {
		var cells []cell.Value
		for _, member := range rows.Row(row) {
			cells = append(cells, member.Value)
		}
		if err := visit(namesOf(rows.Row(row)), cells, cell.Layout{}); err != nil {
			return err
		}
	}
	return nil
}

func eachArrowRow(reader *arrowipc.Reader, layout cell.Layout, visit RowVisitor) error {
	sources, err := reader.Schema().Columns()
	names, cells := make([]string, len(sources)), make([]cell.Value, len(sources))
	for i, source := range sources {
		names[i] = source.Name
	}
	for row := 0; row < reader.Rows() && err == nil; row++ {
		for i := range sources {
			v, field := cellAt(&sources[i], reader, row), sources[i].Field
			switch {
			case v.Kind == cell.Text && layout.Untyped:
				v.Kind = cell.Untyped
			case v.Kind != cell.Other || !field.Decoded().IsList():
			case field.Innermost().Text:
				*v = cell.Value{Kind: cell.List, List: &cell.Items{Kind: cell.Text}}
			default:
				*v = cell.Value{Kind: cell.List, List: &cell.Items{Kind: cell.Float64}}
			}
			cells[i] = *v
		}
		err = visit(names, cells, layout)
	}
	return err
}
