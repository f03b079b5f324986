package userfiles

import (
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// maxJSONRecord leaves room for a stamp.
const maxJSONRecord = jsonrows.MaxSize - 1<<20

// jsonCutter makes records of a file's rows, which stay as they were written.
type jsonCutter struct {
	examiner
	record []byte
	last   upload
	// rows has those of the record, to hold it to a topic's limits. A row that is past
	// them by itself is read into large.
	rows, large cell.Rows
}

func newJSONCutter(out *output) *jsonCutter {
	return &jsonCutter{examiner: examiner{out: out}, large: cell.Rows{Unlimited: true}}
}

func (c *jsonCutter) add(text []byte, line int) error {
	if len(c.record)+len(text) > maxJSONRecord || (jsonrows.Decoder{}).Decode(text, &c.rows) != nil {
		if len(c.record) == 0 {
			return c.addLarge(text, line)
		}
		return c.addToNext(text, line)
	}
	next, err := c.examine(c.rows.Row(c.rows.Len()-1), "line", line)
	if err != nil {
		return err
	}
	if len(c.record) >= recordSize && !c.last.continuedBy(next) {
		return c.addToNext(text, line)
	}
	c.record, c.last = append(append(c.record, text...), '\n'), next
	return nil
}

func (c *jsonCutter) addToNext(text []byte, line int) error {
	if err := c.flush(); err != nil {
		return err
	}
	return c.add(text, line)
}

func (c *jsonCutter) flush() error {
	record := c.record
	c.record = nil
	c.rows.Reset()
	if len(record) == 0 {
		return nil
	}
	return c.out.add(record)
}

// addBroken makes a line a record by itself, for the pipeline to reject with the cause. The
// empty row before it keeps it from being taken for another format.
func (c *jsonCutter) addBroken(line []byte) error {
	if err := c.flush(); err != nil {
		return err
	}
	return c.out.add(append([]byte("{}"), line...))
}

// addLarge takes a row that is past a topic's limits by itself.
func (c *jsonCutter) addLarge(text []byte, line int) error {
	c.rows.Reset()
	defer c.large.Reset()
	scanner := jsonrows.NewScanner(text)
	if _, err := scanner.Next(&c.large); err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	return c.addAsArrow(c.large.Row(0), "line", line)
}

func withoutJSONRows(record []byte, skip int) ([]byte, error) {
	stamp, rows := reading.CutStamp(record)
	scanner := jsonrows.NewScanner(rows)
	for range skip {
		if _, err := scanner.Next(nil); err != nil {
			return nil, err
		}
	}
	return reading.OnJSON(stamp, rows[scanner.Offset():]), nil
}
