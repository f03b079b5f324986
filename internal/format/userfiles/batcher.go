package userfiles

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

const (
	// maxUploadSize bounds a record that is kept whole for its update_id.
	maxUploadSize = 64 << 20
)

// batcher gathers rows into records. A row whose cells have other types starts
// a new record, so no cell is ever forced into its neighbours' type.
type batcher struct {
	emit func([]byte) error
	// whole asks for one record, and mapped for the mark of arrowipc.MappedKey.
	whole, mapped bool
	// limits apply to a whole record.
	limits valueLimits

	columns    []*batchColumn
	byName     map[string]*batchColumn
	rows, size int
	// upload is the last row's client and update_id.
	upload [2]string
	// odd has the rows of that upload whose types differ. They follow it, since
	// windows count only one record for each update_id.
	odd     []row
	oddSize int
}

type batchColumn struct {
	*column
	kind  kind
	depth uint8
}

func (b *batcher) add(r row) error {
	upload, isUpdate := describe(r)
	continues := upload[1] != "" && upload == b.upload && b.size+b.oddSize < maxUploadSize
	if len(b.odd) > 0 && !continues {
		if err := b.flush(); err != nil {
			return err
		}
	}
	clash, filled, added := b.compare(r)
	switch {
	case b.whole && clash != "":
		return unfit("column %s changes its type from row to row", arrowipc.Quote(clash))
	case b.whole && (b.rows+1)*(len(b.columns)+added) > b.limits.cells:
		return tooLarge("the rows have more than %d cells", b.limits.cells)
	case b.whole && len(b.columns)+added > b.limits.columns:
		return tooLarge("the rows have more than %d columns", b.limits.columns)
	case b.whole:
	case clash != "" && continues && !isUpdate:
		b.odd = append(b.odd, r)
		for i := range r.cells {
			b.oddSize += r.cells[i].size()
		}
		return nil
	case clash != "",
		// One update's extra variable must not become a null in the others.
		isUpdate && (added > 0 || filled < len(b.columns)),
		b.size >= recordSize && !continues:
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.upload = upload
	b.append(r)
	return nil
}

// compare counts a row's cells that the record has a column for, and the rest.
func (b *batcher) compare(r row) (clash string, filled, added int) {
	for i, name := range r.names {
		switch cell, c := &r.cells[i], b.byName[name]; {
		case cell.kind == nullKind:
		case c == nil:
			added++
		default:
			filled++
			if c.kind != cell.kind || c.depth != cell.depth {
				clash = name
			}
		}
	}
	return clash, filled, added
}

// describe takes a row for a model update unless it looks like a measurement.
func describe(r row) (upload [2]string, isUpdate bool) {
	for i, name := range r.names {
		switch name {
		case clientIDName:
			upload[0] = r.cells[i].text
		case updateIDName:
			upload[1] = r.cells[i].text
		}
		isUpdate = isUpdate || r.cells[i].depth > 0
	}
	return upload, !slices.Contains(r.names, timeName) || (isUpdate && upload[1] == "")
}

func (b *batcher) append(r row) {
	if b.byName == nil {
		b.byName = map[string]*batchColumn{}
	}
	for i, name := range r.names {
		cell := &r.cells[i]
		if cell.kind == nullKind {
			continue
		}
		c := b.byName[name]
		if c == nil {
			c = &batchColumn{columnFor(name, cell), cell.kind, cell.depth}
			b.columns, b.byName[name] = append(b.columns, c), c
			for range b.rows {
				c.addNull()
			}
			b.size += 8 * b.rows
		}
		c.add(cell)
		b.size += cell.size()
	}
	b.rows++
	b.size++
	for _, c := range b.columns {
		if c.length < b.rows {
			c.addNull()
			b.size += 8
		}
	}
}

func (b *batcher) flush() error {
	odd := b.odd
	b.odd, b.oddSize = nil, 0
	if err := b.write(); err != nil {
		return err
	}
	for _, r := range odd {
		if clash, _, _ := b.compare(r); clash != "" {
			if err := b.write(); err != nil {
				return err
			}
		}
		b.append(r)
	}
	return b.write()
}

func (b *batcher) write() error {
	if b.rows == 0 {
		return nil
	}
	var columns []*column
	for _, c := range b.columns {
		columns = append(columns, c.column)
	}
	var metadata map[string]string
	if b.mapped {
		metadata = map[string]string{arrowipc.MappedKey: "1"}
	}
	record, err := writeRecord(columns, b.rows, metadata)
	if err != nil {
		return err
	}
	b.columns, b.byName, b.rows, b.size = nil, nil, 0, 0
	return b.emit(record)
}
