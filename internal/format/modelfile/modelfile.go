// Package modelfile reads models from safetensors, NumPy .npz and Arrow files and
// from Hugging Face folders, and writes them as safetensors and as such folders.
package modelfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/system/spool"
	"github.com/fedstreamer/streamer/schemas"
)

// Limits on what a file may declare.
const (
	maxHeaderBytes = 100_000_000       // the safetensors format's own limit
	maxRank        = arrowipc.MaxDepth // also NumPy's
	maxArrayBytes  = 1 << 40
)

// Read takes a file, whose format it tells by its content, or a Hugging Face or
// PEFT folder. A large model lies outside the heap until the process ends.
func Read(path string) (schemas.Model, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return readFolder(path)
	}
	return readFile(path)
}

func readFile(path string) (schemas.Model, error) {
	file, err := os.Open(path)
	if target, notLink := os.Readlink(path); notLink == nil && errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s is a link to %s, which does not exist; copy a folder of links with cp -rL", path, target)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; a model is a safetensors, .npz or Arrow file, or a Hugging Face folder", path)
	}
	model, err := read(io.NewSectionReader(file, 0, info.Size()))
	if err == nil && len(model) == 0 {
		err = errors.New("the file holds no variables")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return model, nil
}

func read(file *io.SectionReader) (schemas.Model, error) {
	head := make([]byte, min(file.Size(), 32))
	if len(head) == 0 {
		return nil, errors.New("the file is empty")
	}
	if _, err := file.ReadAt(head, 0); err != nil {
		return nil, err
	}
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	// A safetensors file starts with a length, which may look like any magic number.
	case len(head) > 8 && head[8] == '{' && string(head[4:8]) == "\x00\x00\x00\x00":
		return readSafetensors(file)
	case starts("PK\x03\x04"), starts("PK\x05\x06"):
		model, err := readNPZ(file)
		moveOffHeap(model)
		return model, err
	case starts(npyMagic):
		return nil, errors.New("a .npy file holds one array with no name; save named arrays with numpy.savez")
	case starts("version https://git-lfs"):
		return nil, errors.New("this is a Git LFS pointer; fetch the model with `git lfs pull`")
	case len(head) > 9 && string(head[8:10]) == `{"`:
		return readSafetensors(file)
	case arrowipc.Starts(head):
		return readArrow(file)
	default:
		return nil, errors.New("not a safetensors, NumPy .npz or Arrow file")
	}
}

func readArrow(file *io.SectionReader) (schemas.Model, error) {
	data := allocate(file.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, err
	}
	release, err := schemas.ReadRelease(data)
	if err != nil {
		return nil, fmt.Errorf("not a readable Arrow release: %w", err)
	}
	return release.Model, nil
}

// allocate gives room for tensors. An initial model is needed for the whole run
// but read rarely, so a large one goes in a temporary file that the kernel can
// page out. Mapping the user's own file would break when that is overwritten.
func allocate(size int64) []byte {
	buffer, err := spool.New("", size)
	if err != nil {
		return make([]byte, size)
	}
	return buffer.Bytes()
}

// moveOffHeap serves a format whose sizes are believed only once they are read.
func moveOffHeap(model schemas.Model) {
	const alignment = 8
	var size int64
	for _, tensor := range model {
		size += int64(len(tensor.Data)) + alignment
	}
	if size <= spool.HeapLimit {
		return
	}
	room := allocate(size)
	for name, tensor := range model {
		n := copy(room, tensor.Data)
		tensor.Data, room = room[:n:n], room[n+(-n&(alignment-1)):]
		model[name] = tensor
	}
}

// byteSize is the size of a declared tensor, if that is possible.
func byteSize(dtype schemas.DType, shape []int) (int64, error) {
	if len(shape) > maxRank {
		return 0, fmt.Errorf("%d dimensions are over the limit of %d", len(shape), maxRank)
	}
	size, extent := int64(dtype.Size()), int64(dtype.Size())
	for _, n := range shape {
		// Extent skips zeros, so that an empty tensor cannot declare absurd sides.
		if n < 0 || int64(max(n, 1)) > min(maxArrayBytes, math.MaxInt)/extent {
			return 0, fmt.Errorf("shape %v is impossible", shape)
		}
		size, extent = size*int64(n), extent*int64(max(n, 1))
	}
	return size, nil
}
