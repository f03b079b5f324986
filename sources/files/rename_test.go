package files_test

import (
	"encoding/binary"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/files"
)

func TestRenamedFilesGiveOnlyTheirNewRows(t *testing.T) {
	const first = "client_id,w\na,1\n"
	type folder = map[string]string
	for name, test := range map[string]struct {
		before, after folder
		follow        bool
		want          string
	}{
		"grown":                          {folder{"1": first}, folder{"2": first + "b,2\n"}, false, "ab"},
		"unsettled, with no line end":    {folder{"1": first + "b,2"}, folder{"2": first + "b,2"}, true, "ab"},
		"the longest of two":             {folder{"1": first, "2": first + "b,2\n"}, folder{"3": first + "b,2\nc,3\n"}, false, "aabc"},
		"a copy beside the original":     {folder{"1": first}, folder{"1": first, "2": first + "b,2\n"}, false, "aab"},
		"two copies of one that is gone": {folder{"1": first}, folder{"2": first + "b,2\n", "3": first + "c,3\n"}, false, "abac"},
		"another file":                   {folder{"1": first}, folder{"2": "client_id,w\nb,1\nc,2\n"}, false, "abc"},
	} {
		t.Run(name, func(t *testing.T) {
			data := filepath.Join(t.TempDir(), "data")
			options := files.Options{Dir: t.TempDir(), Paths: []string{filepath.Join(data, "*.csv")}, Logger: slog.New(slog.DiscardHandler)}
			fill := func(contents folder) {
				require.NoError(t, os.RemoveAll(data))
				require.NoError(t, os.Mkdir(data, 0o777))
				for name, text := range contents {
					require.NoError(t, os.WriteFile(filepath.Join(data, name+".csv"), []byte(text), 0o666))
				}
			}
			fill(test.before)
			clientsIn(t, options)
			fill(test.after)
			options.Follow = test.follow
			require.Equal(t, test.want, clientsIn(t, options))
			require.Equal(t, test.want, clientsIn(t, options), "a later run finds nothing new")
		})
	}
}

func clientsIn(t *testing.T, options files.Options) (clients string) {
	source, err := files.Open(t.Context(), options)
	require.NoError(t, err)
	defer source.Close()
	batch, err := source.Read(t.Context(), sources.Request{Partition: sources.Partition{Topic: "files"}})
	require.NoError(t, err)
	decoder, update := schemas.NewDecoder(), new(schemas.Update)
	for _, record := range batch.Records {
		rows, err := decoder.Decode(nil, record.Value)
		require.NoError(t, err)
		for row := range rows {
			require.NoError(t, decoder.Row(row, update))
			clients += string(update.ClientID)
		}
	}
	return clients
}

func TestAnAvroFileWithALongSchemaMayGrow(t *testing.T) {
	text := func(s string) string { return string(binary.AppendVarint(nil, int64(len(s)))) + s }
	schema := `{"type": "record", "name": "R", "doc": "` + strings.Repeat("d", 5000) + `", "fields": [{"name": "client_id", "type": "string"}]}`
	marker, path := strings.Repeat("s", 16), filepath.Join(t.TempDir(), "a.avro")
	options := files.Options{Dir: t.TempDir(), Paths: []string{path}}
	content, want := "Obj\x01\x02"+text("avro.schema")+text(schema)+"\x00"+marker, ""
	for _, client := range []string{"a", "b"} {
		content, want = content+"\x02"+text(text(client))+marker, want+client
		require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
		require.Equal(t, want, clientsIn(t, options))
	}
}
