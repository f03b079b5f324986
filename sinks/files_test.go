package sinks_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/format/tfevents"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

type opener func(path string) (storingSink, error)

func forEachFileSink(t *testing.T, test func(t *testing.T, open opener, path string)) {
	pretrained := folderWith(t, "config.json")
	for name, open := range map[string]opener{
		"csv":         func(path string) (storingSink, error) { return sinks.NewCSVFile(path, sinks.CSVOptions{}) },
		"safetensors": func(path string) (storingSink, error) { return sinks.NewSafetensors(path) },
		"huggingface": func(path string) (storingSink, error) { return sinks.NewHuggingFace(path, pretrained) },
		"tensorboard": func(path string) (storingSink, error) { return sinks.NewTensorBoard(path) },
		"saved_model": func(path string) (storingSink, error) { return sinks.NewSavedModelFile(path) },
	} {
		t.Run(name, func(t *testing.T) { test(t, open, filepath.Join(t.TempDir(), "new", "out")) })
	}
}

func TestFileSinksAreLockedUntilClosed(t *testing.T) {
	forEachFileSink(t, func(t *testing.T, open opener, path string) {
		first := must(open(path))
		_, err := open(path)
		assert.ErrorIs(t, err, sinks.ErrLocked)
		assert.ErrorContains(t, err, path+" is in use by another sink: stop the process")
		require.NoError(t, first.Close())
		assert.ErrorIs(t, first.Release(t.Context(), 1, 1), fs.ErrClosed)

		second := must(open(path))
		defer second.Close()
		require.NoError(t, first.Close())
		_, err = open(path)
		assert.ErrorIs(t, err, sinks.ErrLocked, "closing twice frees nobody else's lock")
	})
}

func TestFileSinksRefuseBadCalls(t *testing.T) {
	forEachFileSink(t, func(t *testing.T, open opener, path string) {
		_, err := open("")
		assert.ErrorContains(t, err, "needs a")
		sink := must(open(path))
		defer sink.Close()
		for _, key := range []any{nil, "1", 1.0, uint64(1) << 63} {
			assert.ErrorIs(t, sink.Release(t.Context(), 1, key), sinks.ErrKeyType)
		}
		assert.ErrorIs(t, sink.Release(t.Context(), tree{"a/b": 1, "a": tree{"b": 2}}, 1), sinks.ErrUnsupportedValue)
		assert.ErrorIs(t, sink.Release(t.Context(), schemas.Model{"a": {DType: schemas.Int8, Shape: []int{2}}}, 1), sinks.ErrUnsupportedValue)
		assert.ErrorIs(t, sink.Release(t.Context(), tree{"a": &lazy{err: assert.AnError}}, 1), assert.AnError)
		assert.Nil(t, highestOf(t, sink))
	})
}

// contents maps the files under dir to what they hold.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = textOf(path)
		}
		return err
	}))
	return files
}

// withFullDisk makes writes fail past a file size, part of the way through.
func withFullDisk(t *testing.T, size uint64, run func() error) error {
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: usual.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
	return run()
}

func TestFileSinksLeaveNothingOfAFailedWrite(t *testing.T) {
	// The limit holds for a whole process, and `go test` has this one write a log.
	const inChild = "SINKS_TEST_CHILD"
	if os.Getenv(inChild) == "" {
		child := processtest.Self(t, "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	forEachFileSink(t, func(t *testing.T, open opener, path string) {
		sink := must(open(path))
		defer sink.Close()
		release(t, sink, tree{"w": 1}, 1)
		before, large := contents(t, filepath.Dir(path)), tree{"w": slices.Repeat([]float64{1, 2}, 500)}
		err := withFullDisk(t, 256, func() error { return sink.Release(t.Context(), large, 2) })
		assert.ErrorIs(t, err, syscall.EFBIG)
		assert.Equal(t, before, contents(t, filepath.Dir(path)))
		assert.Equal(t, 1, highestOf(t, sink))
		release(t, sink, large, 2)
		assert.Equal(t, 2, highestOf(t, sink))
	})
}

func TestSafetensorsHoldsOnlyTheVariables(t *testing.T) {
	dir, metric := t.TempDir(), &lazy{value: 0.5}
	sink := must(sinks.NewSafetensors(dir))
	defer sink.Close()
	want := oddShapes()
	want["metrics/w"], want["model/w"] = schemas.Scalar[int8](1), schemas.Scalar[int8](2)
	nested := schemas.Nest(want)
	nested["one"] = &lazy{value: want["one"]}
	for _, value := range []any{want, tree{"model": nested, "metrics": tree{"loss": metric}, "stats": tree{"skipped": "why"}}} {
		release(t, sink, value, 7)
		requireSameModel(t, want, must(modelfile.Read(filepath.Join(dir, "release_7.safetensors"))))
	}
	assert.Zero(t, metric.reads.Load())
	assert.ErrorIs(t, sink.Release(t.Context(), tree{"model": tree{"w": "text"}}, 8), sinks.ErrUnsupportedValue)
}

func TestModelFolderIgnoresStrangersAndSweepsItsOwnLitter(t *testing.T) {
	dir := t.TempDir()
	strangers := []string{".other.tmp-X", "release_007.safetensors", "release_9.txt", "release_best.safetensors"}
	litter := filepath.Base(atomicfile.TempName("release_8.safetensors"))
	for _, name := range append(strangers, litter) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	sink := must(sinks.NewSafetensors(dir))
	assert.Nil(t, highestOf(t, sink))
	require.NoError(t, sink.Close())
	assert.Equal(t, strangers, namesIn(dir))
}

func TestSavedModelReadsItsReleasesBack(t *testing.T) {
	dir := t.TempDir()
	sink := must(sinks.NewSavedModelFile(dir, sinks.SavedModelPrefix("v")))
	release(t, sink, tree{"old": 1}, 3)
	release(t, sink, tree{
		"model": oddShapes(), "none": nil, "empty": []any{},
		"list": []any{true, false, "text", schemas.Struct{{Name: "z", Value: &lazy{value: 2}}, {Name: "a", Value: []byte{}}}},
	}, 3)
	release(t, sink, 1.5, 4)
	require.NoError(t, sink.Close())
	assert.Equal(t, []string{"v3", "v4"}, namesIn(dir))

	assert.Equal(t, tree{
		"model": oddShapes(), "none": nil, "empty": []any{},
		"list": []any{true, false, []byte("text"), schemas.Struct{{Name: "z", Value: schemas.Scalar[int64](2)}, {Name: "a", Value: []byte{}}}},
	}, must(sink.Value(t.Context(), 3)))
	assert.Equal(t, schemas.Scalar(1.5), must(sink.Value(t.Context(), 4)))
	_, err := sink.Value(t.Context(), 5)
	assert.ErrorIs(t, err, sinks.ErrReleasedValueNotFound)
}

func stepsIn(t *testing.T, dir string) (all []int64) {
	for _, name := range namesIn(dir) {
		if strings.Contains(name, "tfevents") {
			data := must(os.ReadFile(filepath.Join(dir, name)))
			steps, whole, err := tfevents.Steps(data)
			require.NoError(t, err)
			require.Len(t, data, whole)
			all = append(all, steps...)
		}
	}
	return all
}

func TestTensorBoardHasEachStepOnceAfterACrashAnywhere(t *testing.T) {
	catchUp := func(dir string, last int) {
		sink := must(sinks.NewTensorBoard(dir))
		defer sink.Close()
		highest, _ := highestOf(t, sink).(int)
		for step := highest + 1; step <= last; step++ {
			release(t, sink, tree{"loss": 0.5, "note": "skipped"}, step)
		}
	}
	for cut := int64(0); ; cut += 5 {
		dir := t.TempDir()
		catchUp(dir, 1)
		catchUp(dir, 3)
		newest := filepath.Join(dir, namesIn(dir)[1])
		if cut > must(os.Stat(newest)).Size() {
			break
		}
		require.NoError(t, os.Truncate(newest, cut))
		catchUp(dir, 4)
		require.Equal(t, []int64{1, 2, 3, 4}, stepsIn(t, dir), "cut at %d", cut)
	}
}

func TestTensorBoardRefusesDamageBeforeTheEnd(t *testing.T) {
	dir := t.TempDir()
	sink := must(sinks.NewTensorBoard(dir))
	release(t, sink, 1.5, 1)
	require.NoError(t, sink.Close())
	path := filepath.Join(dir, namesIn(dir)[0])
	data := must(os.ReadFile(path))
	data[15] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
	_, err := sinks.NewTensorBoard(dir)
	assert.ErrorContains(t, err, "the record at byte 0 is damaged; move the file away")
	assert.Equal(t, string(data), textOf(path))
}
