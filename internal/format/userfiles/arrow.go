package userfiles

import (
	"bytes"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
)

// A record may have freeRows however small it is, and freeCells however few bytes those take.
const (
	freeRows  = 4096
	freeCells = 1 << 22
)

// arrowCutter makes records of the parts of a file, which all have one schema.
type arrowCutter struct {
	out    *output
	reader arrowipc.Reader
	// sources and roles are of the part that is open, and rows counts those before it.
	sources []arrowipc.Column
	roles   map[string]int
	rows    int

	// index is a pandas range index that is being made a column, or nil.
	index *rangeIndex
	// keepsIndex says that such an index stays in the metadata, which is true only of the rows as a whole.
	keepsIndex bool

	copier copier
	last   upload
}

func (c *arrowCutter) add(part []byte, layout cell.Layout) error {
	if layout.Untyped {
		c.out.stamp.Layout = layout
	}
	part, err := c.open(part)
	if err != nil {
		return err
	}
	if err := c.findColumns(); err != nil {
		return err
	}
	rows, size := c.reader.Rows(), len(part)+c.reader.Decompressed()
	for row := 0; row < rows && c.out.learnsDates() && c.timesAreText(); row++ {
		c.out.sawTime(c.cell(timeName, row), "row", c.rows+row+1)
	}
	c.rows += rows
	_, hasIDs := c.roles[updateIDName]
	_, hasTimes := c.roles[timeName]
	hasUploads := hasIDs && (hasTimes || len(c.out.columns.folders) > 0)
	// A file of one model update needs no stamp, which would take a copy of it.
	if c.out.columns.hasIDs(c.roles) && (hasUploads || c.rows > 1) {
		c.out.sawIDs()
	}
	fits := (rows == 1 || size <= 2*recordSize) && c.reader.Decompressed() <= arrowipc.Budget(len(part)) &&
		rows <= freeRows+len(part) && rows*len(c.sources) <= freeCells
	// An upload may go on in the next part.
	if (fits && !hasUploads) || (rows == 0 && c.copier.rows == 0) || c.keepsIndex {
		if err := c.flush(); err != nil {
			return err
		}
		return c.out.add(part)
	}
	for row := range rows {
		if err := c.copy(row, hasUploads, arrowipc.Budget(size)); err != nil {
			return err
		}
	}
	return nil
}

// open gives the part with its index as a column, if that has to be one.
func (c *arrowCutter) open(part []byte) ([]byte, error) {
	c.reader.Scratch.Reset()
	if err := c.reader.Open(part); err != nil {
		return nil, err
	}
	if c.roles == nil {
		c.planIndex()
	}
	if c.index == nil {
		return part, nil
	}
	var indexed bytes.Buffer
	if err := arrowipc.AppendCounter(&indexed, part, c.index.Name, c.index.Start+c.index.Step*int64(c.rows), c.index.Step); err != nil {
		return nil, err
	}
	c.reader.Scratch.Reset()
	return indexed.Bytes(), c.reader.Open(indexed.Bytes())
}

func (c *arrowCutter) findColumns() (err error) {
	schema := c.reader.Schema()
	if c.sources, err = schema.Columns(); err != nil || c.roles != nil {
		return err
	}
	names, columns := make([]string, len(c.sources)), c.out.columns
	for i, source := range c.sources {
		names[i] = source.Name
	}
	if schema.Mapped {
		columns.ClientID, columns.Round, columns.Weight, columns.Time = "", "", "", ""
	}
	c.roles = columns.roles(names)
	if !columns.mapping().IsZero() && !c.keepsIndex {
		_, err = columns.plan(names)
	}
	return err
}

func (c *arrowCutter) timesAreText() bool {
	place, found := c.roles[timeName]
	return found && c.sources[place].Field.Decoded().Text
}

// cell gives a null for a value that cannot be read, which the pipeline will reject.
func (c *arrowCutter) cell(role string, row int) *cell.Value {
	if place, found := c.roles[role]; found {
		return cellAt(&c.sources[place], &c.reader, row)
	}
	return new(cell.Value)
}

func cellAt(source *arrowipc.Column, reader *arrowipc.Reader, row int) *cell.Value {
	v := new(cell.Value)
	if a, i, _ := source.Locate(reader.Row(row)); a != nil && a.Cell(i, v, new(arrowipc.Digits)) != nil {
		*v = cell.Value{}
	}
	return v
}

func (c *arrowCutter) copy(row int, hasUploads bool, budget int) error {
	var next upload
	if hasUploads {
		next = upload{idText(c.cell(clientIDName, row)), idText(c.cell(updateIDName, row))}
	}
	full := c.copier.size >= recordSize || c.copier.rows >= freeRows
	if c.last.continuedBy(next) {
		full = c.copier.size >= maxUploadSize
	}
	if full {
		if err := c.flush(); err != nil {
			return err
		}
	}
	c.last = next
	return c.copier.add(&c.reader, c.sources, row, budget)
}

func (c *arrowCutter) flush() error {
	if c.copier.rows == 0 {
		return nil
	}
	record, err := c.copier.take()
	if err != nil {
		return err
	}
	return c.out.add(record)
}

func withoutArrowRows(record []byte, skip int) ([]byte, error) {
	var reader arrowipc.Reader
	if err := reader.Open(record); err != nil {
		return nil, err
	}
	sources, err := reader.Schema().Columns()
	var rest copier
	for row := skip; row < reader.Rows() && err == nil; row++ {
		err = rest.add(&reader, sources, row, arrowipc.Budget(len(record)))
	}
	if err != nil {
		return nil, err
	}
	return rest.take()
}
