package ledger

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"

	"github.com/fedstreamer/streamer/schemas"
)

// Digest is the SHA-256 of a value tree's leaves. It leaves out references, so
// that what nobody reads is never computed.
func Digest(value any) string {
	sum := sha256.New()
	hashLeaves(sum, value)
	return hex.EncodeToString(sum.Sum(nil))
}

// ModelChecksum is a CRC-32C of the same bytes, which adds little to a large model's commit.
func ModelChecksum(model map[string]any) uint32 {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	hashLeaves(sum, model)
	return sum.Sum32()
}

func hashLeaves(sum hash.Hash, value any) {
	for _, leaf := range schemas.Flatten(value) {
		path := leaf.Path.String()
		switch v := leaf.Value.(type) {
		case schemas.Reference:
		case schemas.Tensor:
			_, _ = fmt.Fprintf(sum, "%d:%s %s %v\n", len(path), path, v.DType, v.Shape)
			sum.Write(v.Data)
		case schemas.Table:
			// A table that cannot be encoded cannot be released either.
			data, _ := v.MarshalBinary()
			_, _ = fmt.Fprintf(sum, "%d:%s table %d\n", len(path), path, len(data))
			sum.Write(data)
		default:
			text := fmt.Sprint(v)
			_, _ = fmt.Fprintf(sum, "%d:%s %T %d:%s\n", len(path), path, v, len(text), text)
		}
	}
}
