package fleet

import (
	"io"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
)

// smallBody is the size up to which a copy costs less than a trip of its own.
const smallBody = 64 << 10

// copyIfSmall gives a value tree that shares no memory with the original.
func copyIfSmall(tree any) (copied any, small bool) {
	var encoded smallBuffer
	if valuecodec.Write(&encoded, tree) != nil {
		return nil, false
	}
	copied, err := valuecodec.Read(encoded)
	return copied, err == nil
}

type smallBuffer []byte

func (b *smallBuffer) Write(data []byte) (int, error) {
	if len(*b)+len(data) > smallBody {
		return 0, io.ErrShortBuffer
	}
	*b = append(*b, data...)
	return len(data), nil
}
