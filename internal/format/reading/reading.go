// Package reading holds all that the meaning of a row depends on beside the row: the
// settings, and the stamp that a file puts on its records. schemas.Decoder applies them.
package reading

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// Version changes whenever a row that could count would be read differently. Each
// round's entry holds it, or none for version 1.
const Version = 2

// Settings say how to read rows. The zero value takes columns by their standard names.
type Settings struct {
	Mapping
	// Decimal and DateOrder are as in cell.Layout.
	Decimal, DateOrder string
	// RecordTime takes each row's time from its record's timestamp.
	RecordTime bool
	// Private ignores the layout that a file's other rows may have suggested.
	Private bool
	// Numbers and Texts are the columns that queries read as such, if that is known.
	Numbers, Texts []string
	// Formats are read beside Arrow and JSON.
	Formats []cell.Format
	// Report rejects a metric that is text, which an update only ignores.
	Report bool
	// First asks for version 1, in which package firstreading makes each record Arrow and
	// maps its columns before it is decoded.
	First bool
}

// Queried reports whether a query names a column.
func (s *Settings) Queried(name string) bool {
	return slices.Contains(s.Numbers, name) || slices.Contains(s.Texts, name)
}

// Wants gives the function of cell.Rows. It may want too much, and never too little.
func (s *Settings) Wants() func(name string) bool {
	m, named := s.Mapping, slices.Concat(s.Numbers, s.Texts)
	if named == nil && m.Use == nil {
		return nil
	}
	queried := named != nil
	for _, role := range m.Roles() {
		named = append(named, role.Name, role.Source)
	}
	named = append(named, m.Use...)
	if !queried {
		named = append(named, Kind)
	}
	for i := range named {
		named[i] = spelling.Fold(named[i])
	}
	return func(name string) bool {
		inside := spelling.Fold(name) + "/"
		return (!queried && m.Uses(name)) || slices.ContainsFunc(named, func(wanted string) bool {
			fixed, _, isPattern := strings.Cut(wanted+"/", "*")
			return strings.HasPrefix(fixed, inside) || (isPattern && !queried && strings.HasPrefix(inside, fixed))
		})
	}
}

// Stamped gives the mapping and the layout of a record that has a stamp.
func (s *Settings) Stamped(stamp Stamp) (Mapping, cell.Layout) {
	mapping, layout := s.Mapping, stamp.Layout
	if stamp.Columns != nil {
		mapping = *stamp.Columns
	}
	if mapping.Use == nil {
		mapping.Use = s.Use
	}
	if s.Private {
		layout = cell.Layout{Untyped: layout.Untyped}
	}
	layout.Decimal, layout.DateOrder = cmp.Or(layout.Decimal, s.Decimal), cmp.Or(layout.DateOrder, s.DateOrder)
	return mapping, layout
}

// Source is a source of records that knows how they are read.
type Source interface{ Reading() Settings }

// Stamp is what a record says of the file that it came from. It comes before the settings.
type Stamp struct {
	cell.Layout
	// Columns is the mapping that the file was read with, if any.
	Columns *Mapping `json:"columns,omitempty"`
	// Folders are the columns that the file's path gives.
	Folders []Constant `json:"folders,omitempty"`
	// File is shared by the records that were cut from one file, and Part tells them apart.
	File int64 `json:"file,omitempty"`
	Part int64 `json:"part,omitempty"`
}

// Constant is a column of text that has one value in all rows.
type Constant struct {
	Name string `json:"name"`
	// Value is nil for null.
	Value *string `json:"value"`
}

// Cell gives the value.
func (c Constant) Cell() cell.Value {
	if c.Value == nil {
		return cell.Value{}
	}
	return cell.OfBytes(cell.Text, []byte(*c.Value))
}

// Lacking gives the constants that no column, and no earlier one of them, answers for.
func Lacking(names []string, constants []Constant) (lacking []Constant) {
	if len(constants) == 0 {
		return nil
	}
	taken := map[string]bool{"": true}
	for _, name := range names {
		taken[spelling.Fold(name)] = true
	}
	for _, constant := range constants {
		if name := spelling.Fold(constant.Name); !taken[name] {
			lacking, taken[name] = append(lacking, constant), true
		}
	}
	return lacking
}

// MaxFolders and MaxFolderSize bound Stamp.Folders, which every header repeats. The size is in bytes.
const (
	MaxFolders    = 32
	MaxFolderSize = 1024
)

// maxStamp bounds the work that a stamp can ask for. One that is longer is not read.
const maxStamp = 1 << 20

// maxStampedUse bounds Mapping.Use, whose every pattern is tried on every column.
const maxStampedUse = 256

// ParseStamp takes a text that it cannot read for no stamp.
func ParseStamp(text []byte) (stamp Stamp) {
	if len(text) == 0 || len(text) > maxStamp || json.Unmarshal(text, &stamp) != nil {
		return Stamp{}
	}
	if stamp.Columns == nil {
		return stamp
	}
	// Each of these names is looked for again in every row that has new fields.
	if slices.ContainsFunc(stamp.Columns.Roles(), func(role Role) bool { return len(role.Source) > cell.MaxName }) {
		return Stamp{}
	}
	if len(strings.Join(stamp.Columns.Use, ",")) > maxStampedUse {
		stamp.Columns.Use = nil
	}
	stamp.Folders = slices.DeleteFunc(stamp.Folders[:min(len(stamp.Folders), MaxFolders)], func(c Constant) bool {
		return len(c.Name)+len(c.Cell().Bytes) > MaxFolderSize
	})
	return stamp
}

// Text is empty for a stamp that says nothing.
func (s Stamp) Text() []byte {
	text, _ := json.Marshal(s) // strings and bools always encode
	if string(text) == "{}" {
		return nil
	}
	return text
}

// jsonMark starts the comment that holds the stamp of a record of JSON.
const jsonMark = "//streamer "

// OnJSON gives a record of JSON with the text of a stamp, unless that is empty.
func OnJSON(stamp, rows []byte) []byte {
	if len(stamp) == 0 {
		return rows
	}
	return slices.Concat([]byte(jsonMark), stamp, []byte("\n"), rows)
}

// CutStamp splits a record of JSON into the text of its stamp, if any, and its rows.
func CutStamp(value []byte) (stamp, rows []byte) {
	rest, stamped := bytes.CutPrefix(value, []byte(jsonMark))
	if !stamped {
		return nil, value
	}
	stamp, rows, _ = bytes.Cut(rest, []byte("\n"))
	return stamp, rows
}
