package modelfile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

// sample is the model that interop/fixtures/model_files.py saves.
func sample() schemas.Model {
	cube := make([]float32, 24)
	for i := range cube {
		cube[i] = float32(i)
	}
	return schemas.Model{
		"dense/cube": schemas.NewTensor(cube, 2, 3, 4),
		"größe":      {DType: schemas.Float16, Shape: []int{2}, Data: []byte{0, 0x3c, 0, 0xc0}},
		"scalar":     schemas.Scalar[int64](-3),
		"one":        schemas.NewTensor([]uint8{200}),
		"none":       schemas.NewTensor([]float64{}),
	}
}

func requireSample(t *testing.T, model schemas.Model) {
	t.Helper()
	require.Equal(t, sample().Specs(), model.Specs())
	for name, tensor := range sample() {
		require.Equal(t, tensor.Floats(), model[name].Floats(), name)
	}
}

func readBytes(data []byte) (schemas.Model, error) {
	return read(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
}

func fixture(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func TestReadsWhatTheRealLibrariesWrite(t *testing.T) {
	for _, name := range []string{"plain.safetensors", "plain.npz", "compressed.npz", "fortran.npz", "big_endian.npz"} {
		t.Run(name, func(t *testing.T) {
			model, err := Read(filepath.Join("testdata", name))
			require.NoError(t, err)
			requireSample(t, model)
		})
	}
}

func TestBoolsAreUint8AsInAnUpdate(t *testing.T) {
	for _, name := range []string{"bool.safetensors", "bool.npz"} {
		model, err := readBytes(fixture(t, name))
		require.NoError(t, err)
		assert.Equal(t, schemas.Model{"mask": schemas.NewTensor([]uint8{1, 0, 1})}, model, name)
	}
}

func TestReadsWhatStreamerWrites(t *testing.T) {
	var safetensors, release bytes.Buffer
	require.NoError(t, WriteSafetensors(&safetensors, sample(), map[string]string{"round": "1"}))
	require.NoError(t, schemas.WriteRelease(&release, 1, map[string]any{"model": sample(), "metrics": map[string]any{"loss": 0.5}}))
	for _, data := range [][]byte{safetensors.Bytes(), release.Bytes()} {
		model, err := readBytes(data)
		require.NoError(t, err)
		requireSample(t, model)
	}
}

func TestWriteRefusesTheMetadataName(t *testing.T) {
	assert.ErrorIs(t, WriteSafetensors(io.Discard, schemas.Model{metadataKey: schemas.Scalar(1.0)}, nil), ErrUnwritable)
}

func safetensorsFile(header string, dataSize int) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), make([]byte, dataSize))
}

func zipFile(t *testing.T, name string, content []byte, declaredSize uint64) []byte {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	member, err := archive.CreateRaw(&zip.FileHeader{Name: name, CompressedSize64: uint64(len(content)), UncompressedSize64: declaredSize})
	require.NoError(t, err)
	_, err = member.Write(content)
	require.NoError(t, err)
	require.NoError(t, archive.Close())
	return file.Bytes()
}

func TestBadFilesGetAClearError(t *testing.T) {
	npz := func(descr, shape string) []byte {
		header := "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }"
		content := slices.Concat([]byte(npyMagic), []byte{1, 0, byte(len(header)), 0}, []byte(header), make([]byte, 4))
		return zipFile(t, "w.npy", content, uint64(len(content)))
	}
	const one = `{"dtype":"F32","shape":[1],"data_offsets":[0,4]}`
	for want, data := range map[string][]byte{
		"the file is empty":                    nil,
		"not a safetensors, NumPy":             []byte("hello world"),
		"git lfs pull":                         []byte("version https://git-lfs.github.com/spec/v1\n"),
		"numpy.savez":                          []byte(npyMagic + "\x01\x00"),
		"not a readable Arrow release":         []byte("\xff\xff\xff\xff\xff\xff\xff\x7f"),
		"holds no variables":                   safetensorsFile(`{}`, 0),
		"1099511627776 bytes, over":            []byte("\x00\x00\x00\x00\x00\x01\x00\x00{\"w\""),
		"255 bytes, and only 2 follow":         []byte("\xff\x00\x00\x00\x00\x00\x00\x00{}"),
		"its JSON does not end":                safetensorsFile(`{"w":`+one, 4),
		"4 bytes of data, and 3 follow":        safetensorsFile(`{"w":`+one+`}`, 3),
		"starts at byte 0, but":                safetensorsFile(`{"v":`+one+`,"w":`+one+`}`, 4),
		`two tensors are named "w"`:            safetensorsFile(`{"w":`+one+`,"w":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}`, 8),
		`"w": type "F8_E5M2" is not supported`: safetensorsFile(`{"w":{"dtype":"F8_E5M2","shape":[],"data_offsets":[0,1]}}`, 1),
		"float32[2] needs 8 bytes":             safetensorsFile(`{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}`, 4),
		"[4294967296 4294967296] is imposs":    safetensorsFile(`{"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, 0),
		"object arrays are pickles":            fixture(t, "object.npz"),
		"archive is cut short":                 fixture(t, "plain.npz")[:300],
		"PyTorch checkpoint":                   zipFile(t, "model/data.pkl", nil, 0),
		`"a.txt" is not a .npy array`:          zipFile(t, "a.txt", nil, 0),
		"more bytes than the file can hold":    zipFile(t, "w.npy", []byte("x"), 1<<40),
		"4294967295 bytes, over the limit":     zipFile(t, "w.npy", []byte(npyMagic+"\x02\x00\xff\xff\xff\xff"), 12),
		"4000000000 bytes, but it holds 4":     npz("'<f4'", "(1000000000,)"),
		"shape [-1] is impossible":             npz("'<f4'", "(-1,)"),
		`type "U1" is not supported`:           npz("'<U1'", "(1,)"),
		"structured arrays":                    npz("[('a', '<f4')]", "(1,)"),
	} {
		path := filepath.Join(t.TempDir(), "model")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		_, err := Read(path)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, path)
	}
	_, err := Read(t.TempDir())
	assert.ErrorContains(t, err, "has no model.safetensors")
}

func TestDamageGivesAnErrorOrSoundTensors(t *testing.T) {
	for _, name := range []string{"plain.safetensors", "compressed.npz", "fortran.npz"} {
		whole := fixture(t, name)
		for i := range whole {
			_, err := readBytes(whole[:i])
			require.Error(t, err, "%s cut at %d", name, i)

			flipped := slices.Clone(whole)
			flipped[i] ^= 1 << (i % 8)
			model, _ := readBytes(flipped)
			for _, tensor := range model {
				require.NoError(t, tensor.Check(), "%s flipped at %d", name, i)
			}
		}
	}
}
