package userfiles

import (
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// avroCutter makes small containers of a file's rows, which stay as they were written.
type avroCutter struct {
	examiner
	record avro.Record
	last   upload
	// rows has those of the record, to hold it to a topic's limits, and before counts the file's earlier ones.
	rows   cell.Rows
	before int
}

func (c *avroCutter) add(datum avro.Datum) error {
	first := c.rows.Len()
	err := datum.Decode(&c.rows)
	if c.record.Size() > 0 && (err != nil || !c.record.Fits(datum)) {
		return c.addToNext(datum, first)
	}
	if c.rows.Err() != nil {
		return c.addLarge(datum)
	}
	if err != nil {
		return fmt.Errorf("row %d: %w", c.before+first+1, err)
	}
	for row := first; row < c.rows.Len(); row++ {
		next, err := c.examine(c.rows.Row(row), "row", c.before+row+1)
		if err != nil {
			return err
		}
		if row == first && c.record.Size() >= recordSize && !c.last.continuedBy(next) {
			return c.addToNext(datum, first)
		}
		c.last = next
	}
	c.record.Add(datum)
	return nil
}

// addLarge takes a datum that is past a topic's limits by itself.
func (c *avroCutter) addLarge(datum avro.Datum) error {
	c.rows.Reset()
	large := &cell.Rows{Unlimited: true}
	if err := datum.Decode(large); err != nil {
		return fmt.Errorf("row %d: %w", c.before+1, err)
	}
	for row := range large.Len() {
		c.before++
		if err := c.addAsArrow(large.Row(row), "row", c.before); err != nil {
			return err
		}
	}
	return nil
}

// addToNext starts a record with a datum, after one of so many rows.
func (c *avroCutter) addToNext(datum avro.Datum, rows int) error {
	c.before += rows
	if err := c.flush(); err != nil {
		return err
	}
	return c.add(datum)
}

func (c *avroCutter) flush() error {
	c.rows.Reset()
	if c.record.Size() == 0 {
		return nil
	}
	return c.out.add(c.record.Take())
}

func withoutAvroRows(stamp, record []byte, skip int) ([]byte, error) {
	rest, err := avro.WithoutRows(record, skip)
	return reading.OnJSON(stamp, rest), err
}
