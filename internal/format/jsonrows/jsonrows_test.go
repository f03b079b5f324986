package jsonrows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

func describe(v *cell.Value) string {
	switch v.Kind {
	case cell.Null:
		return "null"
	case cell.Bool:
		return fmt.Sprint(v.Bits == 1)
	case cell.List:
		element := cell.Value{Kind: v.List.Kind, Bytes: []byte("other")}
		text := fmt.Sprint(element.TypeName(), v.List.Shape)
		for _, word := range v.List.Words {
			var number any = math.Float64frombits(word)
			if v.List.Kind == cell.Int {
				number = int64(word)
			}
			if v.List.Kind != cell.Text && v.List.Kind != cell.Other {
				text += fmt.Sprint(" ", number)
			}
		}
		return text
	default:
		return v.TypeName() + " " + v.Text()
	}
}

func cellsOf(t *testing.T, value string, rows *cell.Rows) (all []string) {
	rows.Reset()
	require.NoError(t, Decoder{}.Decode([]byte(value), rows), value)
	for row := range rows.Len() {
		for _, c := range rows.Row(row) {
			all = append(all, fmt.Sprintf("%d %s: %s", row, c.Field.Name, describe(&c.Value)))
		}
	}
	return all
}

func TestValuesKeepAllThatWasWritten(t *testing.T) {
	rows := new(cell.Rows)
	for text, want := range map[string]string{
		`18446744073709551616`: "number 18446744073709551616", `-1.50e3`: "number -1.50e3", `NaN`: "number NaN", `007`: "string 007",
		`True`: "true", `None`: "null", `"a\"\u00fc"`: `string a"ü`, "\"Z\xfcrich\"": "string Zürich",
		`[[1, 2], ["3", 4.5],]`: "float64[2 2] 1 2 3 4.5", `[1, null]`: "float64[2] 1 NaN", `[]`: "float64[0]", `[[], []]`: "float64[2 0]",
		`[1, 9007199254740993]`: "integer[2] 1 9007199254740993", `["a", "1", null]`: "string[3]", `[{"a": 1}]`: "string[1]",
		`[1, "a"]`: "other[2]", `[[1], [2, 3]]`: "other[2 2]", `[1, [2]]`: "other[2 1]", `[1, []]`: "other[2 0]",
	} {
		assert.Equal(t, []string{"0 a/b: " + want}, cellsOf(t, `{"a": {"b": `+text+`}}`, rows), text)
	}
}

func TestAFieldThatIsNotWantedCostsNothing(t *testing.T) {
	rows := &cell.Rows{Wants: func(name string) bool { return name == "v" }}
	value := `[{"x": {"v": [1, "\q"]}, "v": 1}, {"v": "2", "x": "\u00fc"}]`
	assert.Equal(t, []string{"0 v: number 1", "1 v: string 2"}, cellsOf(t, value, rows))
	data := []byte(value)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		rows.Reset()
		_ = Decoder{}.Decode(data, rows)
	}))
}

func TestLimits(t *testing.T) {
	var wide strings.Builder
	for i := range cell.MaxFields + 1 {
		fmt.Fprintf(&wide, `{"c%d":1}`, i)
	}
	for want, value := range map[string]string{
		"numbers": `{"w":[` + strings.Repeat("0,", cell.MaxItems) + `0]}`, "fields": wide.String(), "cells": strings.Repeat("{}", cell.MaxCells+1),
		"send Arrow": "{}" + strings.Repeat(" ", MaxSize), "name": `{"` + strings.Repeat("n", 1025) + `":1}`,
	} {
		rows := new(cell.Rows)
		for range 2 {
			rows.Reset()
			err := Decoder{}.Decode([]byte(value), rows)
			require.ErrorIs(t, err, cell.ErrTooLarge, want)
			require.ErrorContains(t, err, want)
		}
	}
}

func TestAStreamNamesTheLineAtFault(t *testing.T) {
	const rows = 30_000
	text := "// a note\n[" + strings.Repeat("{\"x\": true},\r\n", rows) + `{"x": "` + strings.Repeat("y", 200_000) + "\"},\n" + `{"x": oops}]`
	seen := 0
	err := EachRow(strings.NewReader(text), func(row []byte, line int) error {
		seen++
		require.True(t, json.Valid(row))
		require.Equal(t, seen+1, line)
		return nil
	})
	assert.EqualError(t, err, fmt.Sprintf("line %d: the JSON is damaged where a value should be", rows+3))
	assert.Equal(t, rows+1, seen)
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`[{"a":"\u00e9","m":{"x":[[1,NaN],[]],"y":null}},{"n":-1.5e3} # end` + "\n]"))
	f.Fuzz(func(t *testing.T, value []byte) {
		all, none := new(cell.Rows), &cell.Rows{Wants: func(string) bool { return false }}
		_, _ = ReadList(value, new(cell.Rows))
		err, unread := Decoder{}.Decode(value, all), Decoder{}.Decode(value, none)
		if all.Err() != nil {
			return
		}
		require.Equal(t, err, unread, "whether JSON is sound does not depend on what is read")
		streamed := 0
		require.Equal(t, err == nil, EachRow(bytes.NewReader(value), func([]byte, int) error { streamed++; return nil }) == nil)
		if err == nil {
			require.Equal(t, all.Len(), streamed)
		} else if bytes.HasPrefix(value, []byte("{")) && json.Valid(value) {
			require.ErrorIs(t, err, cell.ErrTooLarge)
		}
	})
}
