package recording

import (
	"compress/flate"
	"io"
	"slices"
)

// markerBytes is the least that a flush of a deflate stream writes.
const markerBytes = 4

// modestDeflater flushes often enough that nothing shrinks by more than maxExpansion. A
// ledger that holds a model of zeros would otherwise be taken for a zip bomb.
type modestDeflater struct{ *flate.Writer }

func newModestDeflater(w io.Writer) (io.WriteCloser, error) {
	deflater, err := flate.NewWriter(w, flate.DefaultCompression)
	return modestDeflater{deflater}, err
}

func (d modestDeflater) Write(data []byte) (written int, err error) {
	for part := range slices.Chunk(data, markerBytes*maxExpansion) {
		if _, err := d.Writer.Write(part); err != nil {
			return written, err
		}
		if err := d.Flush(); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}
