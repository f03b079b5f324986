package userfiles

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
)

func records(t *testing.T, name, content string, columns Columns) (all [][]byte) {
	t.Helper()
	require.NoError(t, Convert(strings.NewReader(content), name, columns, func(record []byte) error {
		all = append(all, record)
		return nil
	}))
	return all
}

// asJSON gives a line for each row.
func asJSON(t *testing.T, records ...[]byte) (rows []string) {
	t.Helper()
	for _, record := range records {
		require.NoError(t, arrowjson.Rows(record, func(row []byte) error {
			rows = append(rows, strings.TrimSpace(string(row)))
			return nil
		}))
	}
	return rows
}

func read(t *testing.T, name, content string, columns Columns) []string {
	t.Helper()
	return asJSON(t, records(t, name, content, columns)...)
}

func failure(t *testing.T, name, content string, columns Columns) error {
	t.Helper()
	err := Convert(strings.NewReader(content), name, columns, func([]byte) error { return nil })
	require.Error(t, err)
	return err
}
