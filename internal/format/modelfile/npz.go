package modelfile

import (
	"archive/zip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	npyMagic          = "\x93NUMPY"
	maxNPYHeaderBytes = 1 << 16
	// maxDeflateRatio is the most that deflate can expand its input.
	maxDeflateRatio = 1032
)

var (
	npyType    = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*)['"]`)
	npyFortran = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)

	npyTypes = map[string]schemas.DType{
		"f2": schemas.Float16, "f4": schemas.Float32, "f8": schemas.Float64,
		"i1": schemas.Int8, "i2": schemas.Int16, "i4": schemas.Int32, "i8": schemas.Int64,
		"u1": schemas.Uint8, "u2": schemas.Uint16, "u4": schemas.Uint32, "u8": schemas.Uint64,
		"b1": schemas.Uint8, // as a bool is in an update
	}
)

func readNPZ(file *io.SectionReader) (schemas.Model, error) {
	archive, err := zip.NewReader(file, file.Size())
	// Names never become paths here, so none is insecure.
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("the .npz archive is cut short or damaged: %w", err)
	}
	model := schemas.Model{}
	unclaimed := uint64(file.Size())
	for _, member := range archive.File {
		name, isArray := strings.CutSuffix(member.Name, ".npy")
		switch {
		case strings.HasSuffix(member.Name, "/"), strings.HasPrefix(member.Name, "__MACOSX/"), path.Base(member.Name) == ".DS_Store":
			continue
		case path.Base(member.Name) == "data.pkl":
			return nil, errors.New("this is a PyTorch checkpoint; save its state_dict with safetensors.torch.save_file")
		case !isArray:
			return nil, fmt.Errorf("this zip archive is no .npz file: %.200q is not a .npy array", member.Name)
		case member.CompressedSize64 > unclaimed || member.UncompressedSize64/maxDeflateRatio > member.CompressedSize64:
			return nil, fmt.Errorf("array %.200q declares more bytes than the file can hold", name)
		}
		unclaimed -= member.CompressedSize64
		if _, taken := model[name]; taken {
			return nil, fmt.Errorf("two arrays are named %.200q", name)
		}
		if model[name], err = readNPY(member); err != nil {
			return nil, fmt.Errorf("array %.200q: %w", name, err)
		}
	}
	return model, nil
}

func readNPY(member *zip.File) (schemas.Tensor, error) {
	input, err := member.Open()
	if err != nil {
		return schemas.Tensor{}, err
	}
	defer input.Close()
	header, headerSize, err := readNPYHeader(input)
	if err != nil {
		return schemas.Tensor{}, err
	}
	tensor, bigEndian, fortran, err := parseNPYHeader(header)
	if err != nil {
		return tensor, err
	}
	size, err := byteSize(tensor.DType, tensor.Shape)
	if err != nil {
		return tensor, err
	}
	if held := int64(member.UncompressedSize64) - headerSize; size != held {
		return tensor, fmt.Errorf("%s%v needs %d bytes, but it holds %d", tensor.DType, tensor.Shape, size, held)
	}
	if tensor.Data, err = readGrowing(input, int(size)); err == nil {
		// The archive's checksum is checked at the end of the member.
		_, err = io.Copy(io.Discard, input)
	}
	if err != nil {
		return tensor, fmt.Errorf("its data is damaged: %w", err)
	}
	if bigEndian {
		for element := range slices.Chunk(tensor.Data, tensor.DType.Size()) {
			slices.Reverse(element)
		}
	}
	if fortran {
		tensor.Data = rowMajor(tensor)
	}
	return tensor, nil
}

// readGrowing reads size bytes, taking memory only as data really arrives.
func readGrowing(input io.Reader, size int) ([]byte, error) {
	data := []byte{}
	for len(data) < size {
		grown := make([]byte, min(size, max(64<<20, 4*len(data))))
		if _, err := io.ReadFull(input, grown[copy(grown, data):]); err != nil {
			return nil, err
		}
		data = grown
	}
	return data, nil
}

// readNPYHeader gives the header's text, and the size of all that precedes the data.
func readNPYHeader(input io.Reader) (header string, size int64, err error) {
	var start [8]byte
	if _, err := io.ReadFull(input, start[:]); err != nil || string(start[:6]) != npyMagic {
		return "", 0, errors.New("it does not start with a .npy header")
	}
	version := start[6]
	if version < 1 || version > 3 {
		return "", 0, fmt.Errorf(".npy version %d is not supported", version)
	}
	var field [4]byte
	fieldSize := min(2*int(version), len(field))
	if _, err := io.ReadFull(input, field[:fieldSize]); err != nil {
		return "", 0, fmt.Errorf("its header is cut short: %w", err)
	}
	length := binary.LittleEndian.Uint32(field[:])
	if length > maxNPYHeaderBytes {
		return "", 0, fmt.Errorf("its header declares %d bytes, over the limit of %d", length, maxNPYHeaderBytes)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(input, text); err != nil {
		return "", 0, fmt.Errorf("its header is cut short: %w", err)
	}
	return string(text), int64(len(start) + fieldSize + len(text)), nil
}

func parseNPYHeader(header string) (tensor schemas.Tensor, bigEndian, fortran bool, err error) {
	dtype, order, shape := npyType.FindStringSubmatch(header), npyFortran.FindStringSubmatch(header), npyShape.FindStringSubmatch(header)
	switch {
	case order == nil || shape == nil:
		return tensor, false, false, fmt.Errorf("its header is damaged: %.100q", header)
	case dtype == nil:
		return tensor, false, false, errors.New("structured arrays are not supported; save each field as an array of its own")
	case strings.HasPrefix(dtype[2], "O"):
		return tensor, false, false, errors.New("object arrays are pickles, which are never loaded; save each variable as a numeric array of its own")
	case !npyTypes[dtype[2]].Valid():
		return tensor, false, false, fmt.Errorf("type %.20q is not supported; convert it to an integer or float type, or use safetensors for bfloat16", dtype[2])
	}
	tensor.DType = npyTypes[dtype[2]]
	for _, side := range strings.Fields(strings.ReplaceAll(shape[1], ",", " ")) {
		// Python 2 wrote long integers as 3L.
		n, err := strconv.Atoi(strings.TrimSuffix(side, "L"))
		if err != nil {
			return tensor, false, false, fmt.Errorf("shape (%.100s) is impossible", shape[1])
		}
		tensor.Shape = append(tensor.Shape, n)
	}
	return tensor, dtype[1] == ">", order[1] == "True", nil
}

// rowMajor reorders data in which the first index changes fastest.
func rowMajor(t schemas.Tensor) []byte {
	var stored, axes []int
	for axis, size := range slices.Backward(t.Shape) {
		stored, axes = append(stored, size), append(axes, axis)
	}
	return arrowipc.Transpose(make([]byte, len(t.Data)), t.Data, t.DType.Size(), stored, axes)
}
