package userfiles

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

const clean = "client_id,time,region,level\n007,2026-03-14 09:58:00,Zürich,1234.5\nb,2026-04-03 00:00:00,NA,-2\n"

func TestEveryWayToSaveATableReadsTheSame(t *testing.T) {
	columns := Columns{Names: []string{"region", "level"}, Text: []string{"region"}}
	want := read(t, "a.csv", clean, columns)
	require.Equal(t, []string{"007 2026-03-14T09:58:00Z Zürich 1234.5", "b 2026-04-03T00:00:00Z NA -2"}, want)

	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	dates := func(a, b string) string { return with("2026-03-14 09:58:00", a, "2026-04-03 00:00:00", b) }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t"))
	require.NoError(t, err)
	windows, err := charmap.Windows1252.NewEncoder().String(clean)
	require.NoError(t, err)
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err = writer.Write([]byte(clean))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	objects := `{"client_id":"007","time":"2026-03-14T09:58:00Z","region":"Zürich","level":1234.5}` + "\r\n" +
		`{"client_id":"b","time":"2026-04-03","Region":"NA","level":"-2"}`

	for name, content := range map[string]string{
		"mark": "\uFEFF" + clean, "utf-16": utf16, "windows-1252": windows, "gzip": zipped.String(),
		"crlf": with("\n", "\r\n"), "cr": with("\n", "\r"), "empty rows": with("\n", "\n\n,,,\n"),
		"semicolons": with(",", ";", "1234.5", "1.234,5"), "sep": "sep=|\n" + with(",", "|"), "spaces": with(",", " , "),
		"header":        with("client_id,time,region,level", "Client ID, TIME ,Region,Level"),
		"title":         "Fleet report, March\nTime,2026\n\n" + clean,
		"padded title":  "Fleet report,,,\n" + clean,
		"units":         with("level\n", "level\n,(UTC),-,[%]\n"),
		"total":         clean + "Total,,,1232.5\n",
		"joined":        with("\nb,", "\nclient_id,time,region,level\nb,"),
		"index":         with("client_id", ",client_id", "\n007", "\n0,007", "\nb", "\n1,b"),
		"formula id":    with("007", `="007"`),
		"thousands":     with("1234.5", `"1,234.50"`, "-2", "(2)"),
		"typography":    with("1234.5", "1\u00a0234.5", "-2", "\u22122"),
		"day first":     dates("14/03/2026 09:58", "03/04/2026"),
		"month first":   dates("3/14/26 9:58 AM", "4/3/26 12:00 AM"),
		"month names":   dates(`"Sat, March 14th, 2026 09:58"`, "03-Apr-2026"),
		"zones":         dates("2026-03-14T11:58:00+0200", "2026/04/02 17:00 PDT"),
		"compact dates": dates("20260314095800", "20260403"),
		"day counts":    dates("46095.4152777778", "46115"),
		"json lines":    objects,
		"json array":    "[\n" + strings.Replace(objects, "\r\n", ",\n", 1) + "\n]",
		"fenced json":   "```json\n" + objects + "\n```\n",
	} {
		assert.Equal(t, want, read(t, "-", content, columns), name)
	}
}

func TestTheHeaderIsToldFromNotesAndData(t *testing.T) {
	for content, want := range map[string]string{
		"dev,kind,x\na,weight,\nb,time,2\nc,weight,3\n": `{"dev":"a","kind":"weight","x":null}`,
		"Round,3\ndev,x,y\na,1,2\nb,3,4\n":              `{"dev":"a","x":"1","y":"2"}`,
		"Report, by Ann, March\ndev;x\na;1,5\nb;2,5\n":  `{"dev":"a","x":"1,5"}`,
		"dev,0,1,2\na,4,5,6\n":                          `{"dev":"a","0":"4","1":"5","2":"6"}`,
		"client_id,2025\na,4\n":                         `{"client_id":"a","2025":"4"}`,
	} {
		rows := asJSON(t, records(t, "a.csv", content, Columns{})...)
		require.NotEmpty(t, rows, content)
		assert.JSONEq(t, want, rows[0], content)
	}
}

func TestAmbiguityNamesTheLineAndTheSetting(t *testing.T) {
	dates := "client_id,time\na,01/01/2026\nb,03/04/2026\n"
	assert.Regexp(t, `^a.csv: line 3: .*"03/04/2026".*source.columns.date_order`, failure(t, "a.csv", dates, Columns{}))
	assert.Contains(t, read(t, "a.csv", dates, Columns{DateOrder: "dmy"})[1], "2026-04-03")
	assert.Contains(t, read(t, "a.csv", dates, Columns{DateOrder: "mdy"})[1], "2026-03-04")
	assert.Contains(t, read(t, "a.csv", dates+"c,25/04/2026\n", Columns{})[1], "2026-04-03", "a later row settles it")
	assert.Regexp(t, `line 5: .*in the order that other rows`, failure(t, "a.csv", dates+"c,25/04/2026\nd,04/25/2026\n", Columns{}))

	numbers := "client_id;x\na;1,234\n"
	assert.Regexp(t, `^a.csv: line 2: .*1,234.*source.columns.decimal`, failure(t, "a.csv", numbers, Columns{}))
	x := []string{"x"}
	assert.Equal(t, "a 1234", read(t, "a.csv", numbers, Columns{Decimal: "point", Names: x})[0])
	assert.Equal(t, "a 1.234", read(t, "a.csv", numbers, Columns{Decimal: "comma", Names: x})[0])
	assert.Equal(t, "a 1.234", read(t, "a.csv", numbers+"b;0,5\n", Columns{Names: x})[0])
	assert.Equal(t, "a 1.234", read(t, "a.csv", "client_id,x\na,1.234\n", Columns{Names: x})[0])

	objects := `{"time":"2026-01-01"}` + "\n" + `{"time":"03/04/2026"}` + "\n"
	assert.Regexp(t, `^-: line 2: .*"03/04/2026".*source.columns.date_order`, failure(t, "-", objects, Columns{}))
	filler := strings.Repeat(`{"time":1}`, recordSize/10)
	assert.Equal(t, "key 2026-03-04T00:00:00Z", read(t, "-", objects+filler+`{"time":"04/25/2026"}`, Columns{})[1], "a later record settles it")
}

func TestWithPrivacyNoRowChangesAnother(t *testing.T) {
	columns := Columns{Names: []string{"x", "zip"}, Text: []string{"zip"}, Private: true}
	honest := "client_id,time,x,zip\n" + strings.Repeat("a,46115,1.234,7\nb,03/04/2026,1,NA\n", 50)
	want := []string{"a 1970-01-01T12:48:35Z 1.234 7", "b unfit 1 NA"}
	for _, odd := range []string{"", `z,25/04/2026,"0,5",007`, "z,46115,x,TRUE"} {
		assert.Equal(t, want, read(t, "a.csv", honest+odd, columns)[:2], odd)
	}
	// The layout that a producer guessed does not count either.
	guessed := records(t, "a.csv", honest+strings.Repeat("z,25/04/2026,\"0,5\",007\n", 20), Columns{})
	assert.Equal(t, want, measured(t, settingsOf(columns), columns.Names, guessed)[:2])
}

func TestADamagedFileStopsWithItsLine(t *testing.T) {
	for content, want := range map[string]string{
		"client_id,x\na,1\nb,2,3\n":               "line 3: 3 cells",
		"client_id,x\na,\"1\nb,2\n":               "line 2: a quote is never closed",
		"client_id,x\n\"a,1\nb,2\n\"c\",3\n":      "line 2: a quote is never closed",
		"client_id,x,x\na,1,2\n":                  `line 1: two columns are called "x"`,
		"a,1\nb,2\n":                              "add a header",
		"{\"x\":1}\n{\"x\":2\n":                   "line 2: the JSON is cut short",
		"{\"x\":1}\r\n\r\n{\"x\":oops}\r\n{}\r\n": "line 3: the JSON is damaged",
	} {
		assert.ErrorContains(t, failure(t, "a.csv", content, Columns{}), want)
	}
	assert.ErrorContains(t, failure(t, "a.csv", "dev,x\na,1\n", Columns{ClientID: "device"}), `is "device", but the columns are "dev", "x"`)
	assert.ErrorIs(t, failure(t, "hello", "hello, world", Columns{}), ErrUnreadable)
	assert.Empty(t, records(t, "a.csv", "client_id,x\n", Columns{}))
}

// outcomes gives each row's client and values, or the reason that it is rejected.
func outcomes(t *testing.T, records [][]byte) (all []string) {
	decoder := schemas.NewDecoderFor(reading.Settings{})
	for _, record := range records {
		rows, err := decoder.Decode(nil, record)
		require.NoError(t, err)
		for row := range rows {
			var u schemas.Update
			if err := decoder.Row(row, &u); err != nil {
				var rejection *schemas.Rejection
				require.ErrorAs(t, err, &rejection)
				all = append(all, fmt.Sprintf("%s %s", u.ClientID, rejection.Reason))
			} else {
				all = append(all, fmt.Sprintf("%s %v %v", u.ClientID, u.Weight, u.Columns.Variables))
			}
		}
	}
	return all
}

func TestABadCellHarmsOnlyItsRow(t *testing.T) {
	content := "client_id,weight,w,b\na,1,\"[1, 2]\",1\nb,lots,[1 2],2\nc,3,\"[1, x]\",3\nd,4,[1,2],#DIV/0!\ne,5,[1. 2.],5\n"
	assert.Equal(t, []string{"a 1 [b w]", "b schema", "c schema", "d schema", "e 5 [b w]"}, outcomes(t, records(t, "a.csv", content, Columns{})))

	extra := `{"client_id":"a","w":[1]}{"client_id":7,"w":[1],"v":2}{"client_id":"c","w":[1]}`
	assert.Equal(t, []string{"a 1 [w]", "7 1 [v w]", "c 1 [w]"}, outcomes(t, records(t, "-", extra, Columns{})))
}

func TestABadCellDoesNotCutItsUpload(t *testing.T) {
	all := records(t, "a.csv", "client_id,update_id,time,x\na,u,1,1\na,u,2,oops\na,u,3,3\n", Columns{})
	require.Len(t, all, 1)
	assert.Equal(t, []string{"a 1970-01-01T00:00:01Z 1", "a 1970-01-01T00:00:02Z unfit", "a 1970-01-01T00:00:03Z 3"},
		measured(t, reading.Settings{Numbers: []string{"x"}}, []string{"x"}, all))
}

func TestJSONThatNestsTooDeepCostsOnlyARowThatReadsIt(t *testing.T) {
	deep := strings.Repeat(`[{"a":`, 1000) + `"]"` + strings.Repeat("}]", 1000)
	content := `{"client_id":"a","x":1,"y":` + deep + `}{"client_id":"b","x":` + deep + `}{"client_id":"c","x":3}`
	assert.Equal(t, []string{"a 1", "b unfit", "c 3"}, read(t, "a.json", content, Columns{Names: []string{"x"}}))
}

func TestKeysStayAsWritten(t *testing.T) {
	content := "client_id,firmware,zip,ok,id\n1.0,4.10,02134,TRUE,9007199254740993\n2,NA,90210,FALSE,1\n"
	names := []string{"firmware", "zip", "ok", "id"}
	assert.Equal(t, []string{"1.0 4.10 02134 true 9007199254740993", "2 NA 90210 false 1"}, read(t, "a.csv", content, Columns{Names: names, Text: names[:3]}))
}

func TestALongFileIsCutBetweenUploads(t *testing.T) {
	const rows, upload = 40_000, 7000
	for header, format := range map[string]string{"client_id,time,update_id\n": "c,%d,u%d\n", "": `{"time":%d,"update_id":%d}`} {
		content := []byte(header)
		for i := range rows {
			content = fmt.Appendf(content, format, 1_800_000_000+i, i/upload)
		}
		all := records(t, "-", string(content), Columns{})
		require.Greater(t, len(all), 1)
		assert.Equal(t, all, records(t, "-", string(content), Columns{}))
		decoder, total := schemas.NewDecoder(), 0
		for _, record := range all {
			assert.Less(t, len(record), 2*recordSize)
			assert.Zero(t, total%upload, "an update_id is never cut in two")
			n, err := decoder.Decode(nil, record)
			require.NoError(t, err)
			total += n
		}
		assert.Equal(t, rows, total)
	}
}

func TestAJSONRowPastATopicsLimitsIsStillRead(t *testing.T) {
	half := "[" + strings.Repeat("0,", cell.MaxItems/2) + "2.5]"
	small := `{"client_id":"a","w":1}`
	all := records(t, "-", small+`{"Client ID":7,"weight":"3","note":["x"],"gap":null,"ok":true,"w":[`+half+","+half+"]}"+small, Columns{})
	require.Len(t, all, 3)
	var u schemas.Update
	decoder := schemas.NewDecoder()
	_, err := decoder.Decode(nil, all[1])
	require.NoError(t, err)
	require.NoError(t, decoder.Row(0, &u))
	assert.Equal(t, "7 3 [ok w] [2 1048577]", fmt.Sprint(string(u.ClientID), " ", u.Weight, u.Columns.Variables, u.Variables[1].Shape))
	assert.Equal(t, 2.5, math.Float64frombits(le.Uint64(u.Variables[1].Data[8*(cell.MaxItems+1):])))
}

func TestWithoutRowsKeepsTheLayout(t *testing.T) {
	for _, content := range []string{"client_id;time\na;25/04/2026\nb;03/04/2026\n", `{"time":"25/04/2026"}{"client_id":"b","time":"03/04/2026"}`} {
		rest, err := WithoutRows(records(t, "-", content, Columns{})[0], 1)
		require.NoError(t, err)
		assert.Equal(t, []string{"b 2026-04-03T00:00:00Z"}, measured(t, reading.Settings{}, nil, [][]byte{rest}))
	}
}

func TestQuotesAndLineEndsOfHandEditedFiles(t *testing.T) {
	for content, want := range map[string][]string{
		"client_id,x\n\"a\" ,1\n\"b, c\" , \"2\" \n":      {"a 1", "b, c 2"},
		"client_id\tx\na\t\"big\" one\nb\t\"5\" by 3\"":   {"a big one", `b 5 by 3"`},
		"client_id,x\n\"say \"hi\" now\",1\nb,\"\"\"\"\n": {`say hi" now" 1`, `b "`},
		"client_id,x\r\na,1\rb,\"2\r3\"\rc,4\n":           {"a 1", "b 2\n3", "c 4"},
	} {
		assert.Equal(t, want, read(t, "a.csv", content, Columns{Names: []string{"x"}, Text: []string{"x"}}), content)
	}
}

func TestWithPrivacyABrokenLineOfJSONCostsOnlyItself(t *testing.T) {
	const honest = `{"client_id":"a","w":1}`
	fates := func(name, content string) (all []string) {
		for _, record := range records(t, name, content, Columns{Private: true}) {
			if _, err := schemas.NewDecoder().Decode(nil, record); err != nil {
				all = append(all, "rejected")
			} else {
				all = append(all, outcomes(t, [][]byte{record})...)
			}
		}
		return all
	}
	want := []string{"a 1 [w]", "rejected", "a 1 [w]", "rejected", "a 1 [w]"}
	for _, odd := range []string{`{"client_id":"z","w`, `{"w":oops}`, `{"w":[`, "{", "[", "junk", "\x00\x00\x01", "ARROW1", `{"w":"` + strings.Repeat("x", 200<<10)} {
		content := odd + "\r\n" + honest + "\n]}\r" + honest
		assert.Equal(t, want, fates("-", honest+"\n"+content), "%.40s", odd)
		assert.Equal(t, want[1:], fates("a.jsonl", content), "%.40s", odd)
	}
	for _, document := range []string{"[\n" + honest + "\n]", "{\r\n" + honest[1:]} {
		assert.Equal(t, want[:1], fates("a.json", document))
	}
}
