package gateway

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

var errNoRetryKey = schemas.Reject(schemas.ReasonSchema,
	"a row has a null update_id, so a retry could count twice; fill it in, or leave the column out")

// addUpdateID names the rows after the body's hash, so that the pipeline knows a
// retry when it sees one.
func (s *Server) addUpdateID(c *call, named *body, data []byte, found findings) (_ []byte, err error) {
	sum, step := sha256.Sum256(data), int64(1)
	first := int64(binary.BigEndian.Uint64(sum[:]) >> 2)
	if c.checker.tabular {
		// A window takes a record's rows together, and need remember only one id.
		step = 0
	}
	switch {
	case jsonrows.Starts(data) && !arrowipc.Starts(data):
		err = nameJSONRows(named, data, found.unnamed, first, step)
	case found.hasIDs:
		err = errNoRetryKey
	case arrowipc.Starts(data):
		err = arrowipc.AppendCounter(named, data, reading.UpdateID, first, step)
	default:
		err = schemas.Reject(schemas.ReasonSchema, "a row has no update_id, so a retry could count twice; only Arrow and JSON are given one")
	}
	if err != nil {
		return nil, err
	}
	rewritten, err := named.bytes()
	if err != nil {
		return nil, err
	}
	// What is published is what was checked.
	_, err = c.checker.check(c, rewritten, schemas.MaxRecordSize)
	if rejection, rejected := errors.AsType[*schemas.Rejection](err); rejected && rejection.Reason == schemas.ReasonSchema {
		return nil, errNoRetryKey
	}
	return rewritten, err
}

// nameJSONRows writes sound JSON with an update_id at the start of some rows, in rising order.
func nameJSONRows(w io.Writer, data []byte, rows []int32, first, step int64) error {
	var named bytes.Buffer
	scanner, copied := jsonrows.NewScanner(data), 0
	for row := int32(0); len(rows) > 0; row++ {
		text, err := scanner.Next(nil)
		if err != nil {
			return err
		}
		if row != rows[0] {
			continue
		}
		opened := scanner.Offset() - len(text) + len("{")
		named.Write(data[copied:opened])
		fmt.Fprintf(&named, `%q:"%d"`, reading.UpdateID, first+step*int64(row))
		if !jsonrows.IsEmpty(text) {
			named.WriteByte(',')
		}
		rows, copied = rows[1:], opened
	}
	named.Write(data[copied:])
	_, err := named.WriteTo(w)
	return err
}
