package textfile

import (
	"fmt"
	"io"
	"os"
)

// ReadSmall reads a file of at most limit bytes, so that a mistaken path such as
// /dev/urandom is not read for ever. The limit is whole KiB.
func ReadSmall(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	switch {
	case len(data) <= limit:
		return data, err
	case limit%(1<<20) == 0:
		return nil, fmt.Errorf("the file is over the limit of %d MiB", limit>>20)
	default:
		return nil, fmt.Errorf("the file is over the limit of %d KiB", limit>>10)
	}
}
