package recording

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sources"
)

var events = sources.Partition{Topic: "events"}

func write(t *testing.T, values ...[]byte) []byte {
	var file bytes.Buffer
	w := NewWriter(&file, Manifest{})
	require.NoError(t, w.Partition(events, sources.Bounds{End: int64(len(values))}, true))
	for i, value := range values {
		require.NoError(t, w.Record(&sources.Record{Offset: int64(i), Timestamp: 1_700_000_000_000 + 37*int64(i), Value: value}))
	}
	require.NoError(t, w.Close())
	return file.Bytes()
}

func readAll(t *testing.T, file []byte) (values [][]byte, err error) {
	path := filepath.Join(t.TempDir(), "recording")
	require.NoError(t, os.WriteFile(path, file, 0o600))
	r, err := Open(path)
	require.NoError(t, err)
	defer r.Close()
	for offset := int64(0); offset < r.Partitions[0].End; {
		batch, err := r.Read(t.Context(), sources.Request{Partition: events, Offset: offset})
		if err != nil {
			return nil, err
		}
		assert.True(t, batch.BrokerTime)
		for _, record := range batch.Records {
			values = append(values, record.Value)
		}
		offset = batch.Next
	}
	return values, nil
}

func TestEventsTakeAFractionOfTheirSize(t *testing.T) {
	var values [][]byte
	for i := range 20_000 {
		values = append(values, fmt.Appendf(nil, `{"client_id": "phone-%d", "time": %d, "battery": %d}`, i*7919%500, 1_700_000_000+i, i*31%100))
	}
	file := write(t, values...)
	assert.Less(t, len(file), len(bytes.Join(values, nil))/3)
	read, err := readAll(t, file)
	require.NoError(t, err)
	assert.Equal(t, values, read)
}

func TestRecordsOfZerosAreNotTakenForABomb(t *testing.T) {
	for _, size := range []int{segmentBytes, 2 * maxCompressed} {
		read, err := readAll(t, write(t, make([]byte, size)))
		require.NoError(t, err)
		assert.Len(t, read[0], size)
	}
}

func TestASegmentThatExpandsTooFarIsRefused(t *testing.T) {
	var bomb bytes.Buffer
	encoder, err := zstd.NewWriter(&bomb, zstd.WithWindowSize(maxCompressed))
	require.NoError(t, err)
	_, err = encoder.Write(make([]byte, 4*maxCompressed))
	require.NoError(t, err)
	require.NoError(t, encoder.Close())
	sound := write(t, []byte("{}"))
	for declared, message := range map[uint64]string{4 * maxCompressed: "impossible size", 100: "not a valid zip file"} {
		archive, err := zip.NewReader(bytes.NewReader(sound), int64(len(sound)))
		require.NoError(t, err)
		var file bytes.Buffer
		damaged := zip.NewWriter(&file)
		require.NoError(t, damaged.Copy(archive.File[1]))
		member, err := damaged.CreateRaw(&zip.FileHeader{
			Name: archive.File[0].Name, Method: zstd.ZipMethodWinZip, CompressedSize64: uint64(bomb.Len()), UncompressedSize64: declared,
		})
		require.NoError(t, err)
		_, err = io.Copy(member, bytes.NewReader(bomb.Bytes()))
		require.NoError(t, err)
		require.NoError(t, damaged.Close())
		_, err = readAll(t, file.Bytes())
		assert.ErrorContains(t, err, message)
	}
}

func TestALedgerOfZerosIsNotTakenForABomb(t *testing.T) {
	var file bytes.Buffer
	w, entry := NewWriter(&file, Manifest{}), bytes.Repeat([]byte("A"), 4<<20)
	lines, err := w.Ledger()
	require.NoError(t, err)
	_, err = fmt.Fprintf(lines, "%s\n", entry)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	path := filepath.Join(t.TempDir(), "recording")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	r, err := Open(path)
	require.NoError(t, err)
	defer r.Close()
	read := 0
	require.NoError(t, r.Entries(func(entry []byte) error {
		read += len(entry)
		return nil
	}))
	assert.Equal(t, len(entry), read)
}
