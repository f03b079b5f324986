package userfiles

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// hiveColumns reads the folders, such as region=eu, that lie directly above a file.
func hiveColumns(path string) (columns []reading.Constant) {
	for _, folder := range slices.Backward(strings.Split(filepath.ToSlash(filepath.Dir(path)), "/")) {
		name, value, _ := strings.Cut(folder, "=")
		if name == folder || name == "" || len(columns) == reading.MaxFolders {
			break
		}
		column := reading.Constant{Name: unescape(name)}
		if value != "__HIVE_DEFAULT_PARTITION__" {
			column.Value = new(unescape(value))
		}
		columns = append(columns, column)
	}
	slices.Reverse(columns)
	return columns
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func (c Columns) inFolders(name string) bool {
	return slices.ContainsFunc(c.folders, func(folder reading.Constant) bool { return spelling.Fold(folder.Name) == spelling.Fold(name) })
}
