package userfiles

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
)

func csvParts(content string, columns Columns) (parts [][]byte, last cell.Layout, err error) {
	err = readCSV(strings.NewReader(content), true, columns, func(part []byte, layout cell.Layout) error {
		parts, last = append(parts, part), layout
		return nil
	})
	return parts, last, err
}

func TestCSVCellsStayText(t *testing.T) {
	parts, _, err := csvParts(",client_id,x\n0,007, 1.50\n1,5\" disk,\n2,\"a\r\n\"\"b\"\"\",NA", Columns{})
	require.NoError(t, err)
	assert.Equal(t, []string{
		`{"client_id":"007","x":"1.50"}`, `{"client_id":"5\" disk","x":null}`, `{"client_id":"a\u000a\"b\"","x":"NA"}`,
	}, asJSON(t, parts...))
}

func TestTheFirstRowsShowTheLayout(t *testing.T) {
	for content, want := range map[string]cell.Layout{
		"client_id,x\na,1.234\n":                         {},
		"client_id;x;y\na;1.234;0,5\n":                   {Decimal: "comma"},
		"client_id;x;y\na;1.5;0,5\n":                     {Decimals: map[string]string{"x": "point", "y": "comma"}},
		"client_id;note;y\na;v;1\nb;v;2\nc;1,5;3\n":      {},
		"client_id,time\na,03/04/2026\nb,04/25/2026\n":   {DateOrder: "mdy"},
		"client_id,time\na,46095.5\nb,46115\nc,oops\n":   {Days: true, Decimal: "point"},
		"client_id,time\na,46095\nb,1800000000\nc,NaN\n": {},
	} {
		_, layout, err := csvParts(content, Columns{})
		require.NoError(t, err, content)
		want.Untyped = true
		assert.Equal(t, want, layout, content)
	}
}

func TestOnlyAColumnThatIsReadCanBeAmbiguous(t *testing.T) {
	content := "client_id;x;y\na;1,234;1\n"
	_, _, err := csvParts(content, Columns{Names: []string{"x"}})
	assert.ErrorContains(t, err, `line 2: column "x": 1,234 may have decimals or thousands`)
	_, _, err = csvParts(content, Columns{Names: []string{"y"}})
	assert.NoError(t, err)
}

func TestWithPrivacyNoRowBearsOnAnother(t *testing.T) {
	private := Columns{Private: true, Names: []string{"x"}}
	for _, odd := range []string{`z,1,"0,5"`, "z,25/04/2026,1", "z,1,2,3", "client_id;time;x;round;weight", "z,1,caf\xe9", "z,46095,007"} {
		parts, layout, err := csvParts("Export\nclient_id,time,x\n"+odd+"\na,03/04/2026,1.234\n", private)
		require.NoError(t, err, odd)
		assert.Equal(t, cell.Layout{Untyped: true}, layout, odd)
		assert.Equal(t, `{"client_id":"a","time":"03/04/2026","x":"1.234"}`, asJSON(t, parts...)[1], odd)
	}
}

func TestALongCSVFileComesInParts(t *testing.T) {
	var content strings.Builder
	content.WriteString("client_id,x\n")
	const rows = 200_000
	for i := range rows {
		fmt.Fprintf(&content, "c,%d\n", i)
	}
	parts, _, err := csvParts(content.String(), Columns{})
	require.NoError(t, err)
	total := int64(0)
	for _, part := range parts {
		assert.Less(t, len(part), recordSize*11/10)
		_, count := arrowipc.Declared(part)
		total += count
	}
	assert.EqualValues(t, rows, total)

	_, _, err = csvParts("client_id,x\na,\""+strings.Repeat("b,1\n", maxCSVRow/3), Columns{})
	assert.ErrorContains(t, err, "line 2: the row is over the limit")
}

func FuzzReadCSV(f *testing.F) {
	f.Add("sep=;\rTitle\rclient_id;time;x\r;(UTC);[%]\r=\"007\";03.04.2026;\"1,5\"\rTotal;;1,5", false)
	f.Add("client_id, w\r\na, [1, 2]\r\n\"b\r\n\", \"\"\"\"\r\n", true)
	f.Fuzz(func(t *testing.T, content string, private bool) {
		parts, _, _ := csvParts(content, Columns{Private: private})
		for _, part := range parts {
			require.NoError(t, (&arrowipc.Reader{FromFile: true}).Open(part))
		}
	})
}

func TestHiveFoldersAreColumns(t *testing.T) {
	const path = "lr=0.1/ds/Kind=z/dev=7/Region=s%C3%A3o%20paulo/os=__HIVE_DEFAULT_PARTITION__/0"
	names := []string{"kind", "region", "os", "lr"}
	parquet, err := os.ReadFile("../testdata/updates.duckdb.parquet")
	require.NoError(t, err)
	const table = "kind,w\nx,1\n"
	arrow := records(t, "a.csv", table, Columns{})[0]
	for _, content := range []string{table, `{"kind":"x","w":1}`, string(arrow), string(parquet)} {
		assert.Equal(t, "7 x são paulo", read(t, path, content, Columns{ClientID: "dev", Names: names, Text: names})[0])
	}
	datums := avroFile(1, func(int) string { return "u" }, "x")
	names = []string{"note", "region", "os"}
	assert.Equal(t, []string{"7 x são paulo"}, read(t, "note=z/"+path[len("lr=0.1/ds/"):], datums, Columns{ClientID: "dev", Names: names, Text: names}))
	assert.Equal(t, []string{"7 1 [w]"}, outcomes(t, records(t, "client_id=7/lr=0.1/a.csv", table, Columns{})))
}

func TestWithPrivacyARowsPlaceDoesNotMatter(t *testing.T) {
	columns := Columns{Names: []string{"x"}, Private: true}
	assert.Equal(t, []string{"a 1"}, read(t, "a.csv", "client_id,x\na,1\nsum,5\n", columns))
	assert.Equal(t, []string{"a 1", "z 2"}, read(t, "a.csv", "client_id,x\na,1\nsum,5\nz,2\n", columns))
	assert.Equal(t, []string{"{z} 2", "a 1"}, read(t, "a.csv", "# client_id,x\n{z},2\na,1\n", columns))
}

func TestWithPrivacyEachLineIsARow(t *testing.T) {
	const honest, rejected = `{"client_id":"a","x":"1, 2"}`, `{"client_id":null,"x":null}`
	for _, odd := range []string{`z,"x`, `"z,x`, `z,"x""`, "z," + strings.Repeat("x", maxCSVRow)} {
		parts, _, err := csvParts("client_id,x\n"+odd+"\r\na,\"1, 2\"\nz,x\"\nTotal,3\n"+`z,"x`, Columns{Private: true})
		require.NoError(t, err)
		assert.Equal(t, []string{rejected, honest, `{"client_id":"z","x":"x\""}`, rejected}, asJSON(t, parts...))
	}
}

func TestLineEndsMayBeMixedAndTextMayFollowAQuote(t *testing.T) {
	content := "client_id,x\na,1\rb,\"2\r2\"\r\n\"c\" ,3\r\"d\"e,\"4\" \"\n"
	assert.Equal(t, []string{"a 1", "b 2\n2", "c 3", `de 4 "`}, read(t, "a.csv", content, Columns{Names: []string{"x"}, Text: []string{"x"}}))
}

func TestQuotesKeepTheSpacesOfAKey(t *testing.T) {
	content := "client_id;k;x\na;\" x\";\" 0,5\"\nb;\"x \";\"1.234 \"\nc; x ;1\n"
	assert.Equal(t, []string{"a  x 0.5", "b x  1234", "c x 1"}, read(t, "a.csv", content, Columns{Names: []string{"k", "x"}, Text: []string{"k"}}))
	assert.Equal(t, []string{"a 1 [b w]"}, outcomes(t, records(t, "a.csv", "client_id,b,w\na,\" 1\",\" [1, 2] \"\n", Columns{})))
}

func TestOneDecimalCommaDoesNotMakeThousandsOfMany(t *testing.T) {
	x := Columns{Names: []string{"x"}}
	many := "client_id,x\n" + strings.Repeat("a,1.234\n", 20)
	assert.ErrorContains(t, failure(t, "a.csv", many+`z,"0,5"`, x), "1.234 may have decimals or thousands; set source.columns.decimal")
	assert.Equal(t, "a 1234", read(t, "a.csv", many+strings.Repeat("z,\"0,5\"\n", 5), x)[0])
	assert.Equal(t, "a 1234", read(t, "a.csv", strings.ReplaceAll(many, ",", ";")+"z;0,5", x)[0])
}

func TestAddedRowsCannotChangeHowEarlierOnesRead(t *testing.T) {
	for content, want := range map[string]string{
		"client_id,x\na,1.234\nb,\"0,5\"\n":  "set source.columns.decimal",
		"client_id\tx\na\t1.234\nb\t0,5\n":   "set source.columns.decimal",
		"client_id,time\na,46082\nb,12\n":    "a file of another name",
		"client_id,x\na,1.234\nb,0.5\n":      "",
		"client_id,x\na,1\nb,\"0,5\"\n":      "",
		"client_id,time\na,46082\nb,46083\n": "",
	} {
		if _, _, err := csvParts(content, Columns{RowsRead: 1}); want == "" {
			assert.NoError(t, err, content)
		} else {
			assert.Regexp(t, "line 2: .*rows added.*"+want, err, content)
		}
	}
}

func TestOneOddTimeDoesNotSendDaysTo1970(t *testing.T) {
	days := "client_id,time\n" + strings.Repeat("a,46082\n", 9)
	for odd, want := range map[string]string{"0": "z unfit", "-1": "z unfit", "1772359200": "z 2026-03-01T10:00:00Z"} {
		assert.Equal(t, []string{"a 2026-03-01T00:00:00Z", want}, read(t, "a.csv", days+"z,"+odd, Columns{})[8:])
	}
	assert.ErrorContains(t, failure(t, "a.csv", days+"z,1", Columns{}), `line 11: column "time": 1 is no spreadsheet's day`)
	assert.Equal(t, "a 1970-01-01T12:48:02Z", read(t, "a.csv", "client_id,time\na,46082\nb,60\n", Columns{})[0])
}

func TestAListIsNoKey(t *testing.T) {
	k := Columns{Names: []string{"k"}, Text: []string{"k"}}
	for _, list := range []string{`['x' 'y']`, `['x', "y's"]`, `["x"]`, `[]`, `[1. 2.]`, `['x' None]`} {
		assert.Equal(t, []string{"a unfit"}, read(t, "a.csv", "client_id;k\na;"+list, k), list)
	}
	for _, key := range []string{`[draft]`, `[1] Intro`, `[2026-03]`, `[::1]`} {
		assert.Equal(t, []string{"a " + key}, read(t, "a.csv", "client_id;k\na;"+key, k))
	}
}
