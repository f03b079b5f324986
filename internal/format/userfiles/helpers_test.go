package userfiles

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

func records(t *testing.T, name, content string, columns Columns) (all [][]byte) {
	t.Helper()
	require.NoError(t, Convert(strings.NewReader(content), name, columns, func(record []byte) error {
		all = append(all, bytes.Clone(record))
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

// settingsOf gives the settings of a pipeline whose queries read the columns' Names.
func settingsOf(c Columns) reading.Settings {
	numbers := slices.DeleteFunc(slices.Clone(c.Names), func(name string) bool { return slices.Contains(c.Text, name) })
	return reading.Settings{Mapping: c.mapping(), Private: c.Private, Numbers: numbers, Texts: c.Text}
}

// measured gives each row's client, time and Names as a window's queries would get them.
func measured(t *testing.T, settings reading.Settings, names []string, records [][]byte) (all []string) {
	t.Helper()
	decoder := schemas.NewDecoderFor(settings)
	decoder.SetTabular(true)
	for _, record := range records {
		rows, err := decoder.Decode([]byte("key"), record)
		require.NoError(t, err)
		for row := range rows {
			var u schemas.Update
			// A row with no time still has its other cells.
			_ = decoder.Row(row, &u)
			var cells []string
			for _, name := range slices.Concat([]string{"client_id", "time"}, names) {
				var texts schemas.Texts
				if u.Rows.Texts(name, &texts) != nil {
					cells = append(cells, "unfit")
				} else if text, present := texts.At(0); present {
					cells = append(cells, string(text))
				}
			}
			all = append(all, strings.Join(cells, " "))
		}
	}
	return all
}

func read(t *testing.T, name, content string, columns Columns) []string {
	t.Helper()
	return measured(t, settingsOf(columns), columns.Names, records(t, name, content, columns))
}

func failure(t *testing.T, name, content string, columns Columns) error {
	t.Helper()
	err := Convert(strings.NewReader(content), name, columns, func([]byte) error { return nil })
	require.Error(t, err)
	return err
}
