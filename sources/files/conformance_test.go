package files_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/files"
	"github.com/fedstreamer/streamer/sources/sourcetest"
)

func TestTheSourceConforms(t *testing.T) {
	dir := t.TempDir()
	write := func(name string) error {
		// A file appears whole, and old enough to be taken at once.
		path, settled := filepath.Join(dir, name), time.Now().Add(-time.Hour)
		if err := os.WriteFile(path, []byte("client_id,x\n"+name+",1\n"), 0o600); err != nil {
			return err
		}
		if err := os.Chtimes(path, settled, settled); err != nil {
			return err
		}
		return os.Rename(path, path+".csv")
	}
	for _, name := range []string{"a", "b", "c"} {
		require.NoError(t, write(name))
	}
	options := files.Options{Dir: t.TempDir(), Paths: []string{filepath.Join(dir, "*.csv")}, Follow: true}
	source, err := files.Open(t.Context(), options)
	require.NoError(t, err)
	defer source.Close()
	add := func(context.Context, sources.Partition) error { return write("d") }
	require.NoError(t, sourcetest.Check(t.Context(), source, sourcetest.Options{Append: add}))

	reader, err := files.OpenReadOnly(options)
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, sourcetest.Check(t.Context(), reader, sourcetest.Options{}))
}
