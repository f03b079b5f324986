package file_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/pipeline/store/storetest"
	"github.com/fedstreamer/streamer/sources"
)

func openFileStores(t *testing.T, dir string, readOnly bool) *file.Stores {
	stores, err := file.Open(file.Config{Dir: dir, ReadOnly: readOnly})
	require.NoError(t, err)
	return stores
}

func readFileLedger(t *testing.T, dir string, from int64) (entries []string, positions []int64, err error) {
	err = openFileStores(t, dir, true).Ledger.Read(t.Context(), from, func(entry []byte, position int64) error {
		entries, positions = append(entries, string(entry)), append(positions, position)
		return nil
	})
	return entries, positions, err
}

func newFileLedger(t *testing.T, entries ...string) (dir string, content []byte) {
	dir = t.TempDir()
	ledger := openFileStores(t, dir, false).Ledger
	for _, entry := range entries {
		require.NoError(t, ledger.Append(t.Context(), []byte(entry)))
	}
	content, err := os.ReadFile(filepath.Join(dir, "ledger"))
	require.NoError(t, err)
	return dir, content
}

func TestFileLedgerConforms(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, storetest.CheckLedger(t.Context(), func() (store.Ledger, error) { return openFileStores(t, dir, false).Ledger, nil }))
}

func TestFileLedgerPositionsAreTheStartsOfLines(t *testing.T) {
	dir, content := newFileLedger(t, "one", "two")
	assert.Equal(t, "streamer ledger 1\n2a94b2e9 one\n", string(content[:31]))
	_, positions, err := readFileLedger(t, dir, 0)
	require.NoError(t, err)
	assert.Equal(t, []int64{0, 13}, positions)
	_, _, err = readFileLedger(t, dir, 14)
	assert.ErrorAs(t, err, new(*sources.OutOfRangeError))
}

func TestFileLedgerDropsATailTornAtAnyByte(t *testing.T) {
	dir, whole := newFileLedger(t, "one", "the second")
	start := bytes.Index(whole, []byte("one\n")) + 4
	for cut := start; cut < len(whole); cut++ {
		// A power cut may also keep the end of a write and lose its middle.
		holed := bytes.Clone(whole)
		holed[cut] = 0
		for _, torn := range [][]byte{whole[:cut], holed} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger"), torn, 0o600))
			entries, _, err := readFileLedger(t, dir, 0)
			require.NoError(t, err)
			require.Equal(t, []string{"one"}, entries)
			require.NoError(t, openFileStores(t, dir, false).Ledger.Append(t.Context(), []byte("2")))
			entries, _, err = readFileLedger(t, dir, 0)
			require.NoError(t, err)
			require.Equal(t, []string{"one", "2"}, entries)
		}
	}
}

func TestFileLedgerRefusesWhatItCannotTrust(t *testing.T) {
	for change, message := range map[[2]string]string{
		{"one", "eno"}:           "is damaged at byte 18",
		{"ledger 1", "ledger 2"}: "upgrade Streamer",
		{"streamer", "shopping"}: "is not a ledger",
	} {
		dir, content := newFileLedger(t, "one", "two")
		changed := bytes.Replace(content, []byte(change[0]), []byte(change[1]), 1)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger"), changed, 0o600))
		_, _, err := readFileLedger(t, dir, 0)
		assert.ErrorContains(t, err, message)
		assert.ErrorContains(t, openFileStores(t, dir, false).Ledger.Append(t.Context(), []byte("three")), message)
		after, err := os.ReadFile(filepath.Join(dir, "ledger"))
		require.NoError(t, err)
		assert.Equal(t, changed, after)
	}
}

func TestReadOnlyFileStoresCreateNothing(t *testing.T) {
	dir := t.TempDir()
	entries, _, err := readFileLedger(t, dir, 0)
	require.NoError(t, err)
	assert.Empty(t, entries)
	assert.Error(t, openFileStores(t, dir, true).Ledger.Append(t.Context(), []byte("one")))
	assert.NoFileExists(t, filepath.Join(dir, "ledger"))
}

func TestFileRejectsReplaceATornLine(t *testing.T) {
	stores := openFileStores(t, t.TempDir(), false)
	require.NoError(t, os.WriteFile(stores.RejectsPath, append([]byte("{}\n"), bytes.Repeat([]byte("x"), 5000)...), 0o600))
	require.NoError(t, stores.Rejects.WriteRejects(t.Context(), []store.Rejected{{Reason: "late", ClientID: "a\nb", Offset: 3}}))
	content, err := os.ReadFile(stores.RejectsPath)
	require.NoError(t, err)
	assert.Equal(t, "{}\n"+`{"reason":"late","detail":"","topic":"","partition":0,"offset":3,"row":0,"client_id":"a\nb","round":0}`+"\n", string(content))
}
