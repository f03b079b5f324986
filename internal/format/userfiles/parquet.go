package userfiles

import (
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/parquetfile"
)

// readParquet gives a file as Arrow streams. Content is the buffered original.
func readParquet(original, content io.Reader, path string, visit func(part []byte) error) error {
	return withFile(original, content, func(file *io.SectionReader) error {
		return parquetfile.Read(file, hiveColumns(path), recordSize, visit)
	})
}

// hiveColumns reads the folders, such as region=eu, that lie directly above a file.
func hiveColumns(path string) (columns []parquetfile.Constant) {
	unescape := func(text string) string {
		if plain, err := url.PathUnescape(text); err == nil {
			return plain
		}
		return text
	}
	for _, folder := range slices.Backward(strings.Split(filepath.ToSlash(filepath.Dir(path)), "/")) {
		name, value, _ := strings.Cut(folder, "=")
		if name == folder || name == "" {
			break
		}
		column := parquetfile.Constant{Name: unescape(name), Null: value == "__HIVE_DEFAULT_PARTITION__"}
		if !column.Null {
			column.Value = unescape(value)
		}
		columns = append(columns, column)
	}
	slices.Reverse(columns)
	return columns
}
