package schemas

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow/go/v17/arrow"
)

// ClientUpdate is an update to send.
type ClientUpdate struct {
	// An empty ClientID leaves the record's key to name the client. An empty
	// UpdateID is none.
	ClientID, UpdateID string
	// Round is 0 for whichever round is open.
	Round int64
	// Weight is nil for the default of 1.
	Weight    *float64
	Variables Model
	Metrics   map[string]float64
	// Kind, unless empty, states that Variables are "values", "deltas" or "gradients". A
	// pipeline that takes another kind rejects the update.
	Kind string
}

// EncodeUpdates gives the bytes that WriteUpdates writes.
func EncodeUpdates(updates ...ClientUpdate) ([]byte, error) {
	var buffer bytes.Buffer
	if err := WriteUpdates(&buffer, updates...); err != nil {
		return nil, err
	}
	return buffer.Bytes(), nil
}

// WriteUpdates writes one Arrow stream with a row for each update. A variable
// must have the same type and shape in every update that has it.
func WriteUpdates(w io.Writer, updates ...ClientUpdate) error {
	if len(updates) == 0 {
		return errors.New("there are no updates to write")
	}
	rows := len(updates)
	clientIDs, updateIDs, kinds := make([]string, rows), make([]string, rows), make([]string, rows)
	numbers, variables, metrics := make([]Model, rows), make([]Model, rows), make([]Model, rows)
	for i, update := range updates {
		if update.Kind != "" && kindNamed([]byte(update.Kind)) == "" {
			return fmt.Errorf("the Kind must be values, deltas or gradients, not %q", update.Kind)
		}
		clientIDs[i], updateIDs[i], kinds[i] = update.ClientID, update.UpdateID, update.Kind
		numbers[i], variables[i], metrics[i] = Model{}, update.Variables, Model{}
		if update.Round != 0 {
			numbers[i][roundColumn] = Scalar(update.Round)
		}
		if update.Weight != nil {
			numbers[i][weightColumn] = Scalar(*update.Weight)
		}
		for name, value := range update.Metrics {
			metrics[i][name] = Scalar(value)
		}
	}
	columns := slices.Concat(idColumn(clientIDColumn, clientIDs), idColumn(updateIDColumn, updateIDs), idColumn(kindColumn, kinds))
	for _, group := range []struct {
		name string
		rows []Model
	}{{"", numbers}, {modelColumn, variables}, {metricsColumn, metrics}} {
		members, err := tensorColumns(group.rows)
		if err != nil {
			return err
		}
		if group.name == "" {
			columns = append(columns, members...)
		} else if len(members) > 0 {
			columns = append(columns, structColumn(group.name, rows, members))
		}
	}
	return writeStream(w, rows, columns, nil)
}

// idColumn gives no column if every id is empty.
func idColumn(name string, ids []string) []arrowColumn {
	present := make([]bool, len(ids))
	var t arrow.DataType = arrow.BinaryTypes.String
	for i, id := range ids {
		present[i] = id != ""
		if !utf8.ValidString(id) {
			t = arrow.BinaryTypes.Binary
		}
	}
	if !slices.Contains(present, true) {
		return nil
	}
	return []arrowColumn{bytesColumn(name, t, present, ids...)}
}

// tensorColumns makes a column for every name, null in the rows that lack it.
func tensorColumns(rows []Model) ([]arrowColumn, error) {
	first := Model{}
	for _, row := range slices.Backward(rows) {
		maps.Copy(first, row)
	}
	var columns []arrowColumn
	for _, name := range slices.Sorted(maps.Keys(first)) {
		like, present := first[name], make([]bool, len(rows))
		data := like.Data
		if len(rows) > 1 {
			data = make([]byte, len(rows)*len(like.Data))
		}
		for i, row := range rows {
			tensor, found := row[name]
			if !found {
				continue
			}
			if err := tensor.Check(); err != nil {
				return nil, fmt.Errorf("variable %q: %w", name, err)
			}
			if tensor.DType != like.DType || !slices.Equal(tensor.Shape, like.Shape) {
				return nil, fmt.Errorf("variable %q is %s%v in one update and %s%v in another; write them separately",
					name, like.DType, like.Shape, tensor.DType, tensor.Shape)
			}
			present[i] = true
			if len(rows) > 1 {
				copy(data[i*len(like.Data):], tensor.Data)
			}
		}
		columns = append(columns, tensorColumn(name, like, present, data))
	}
	return columns, nil
}
