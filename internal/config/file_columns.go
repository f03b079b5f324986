package config

import (
	"slices"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

// FileColumns is source.columns, with what the queries show of the columns.
func (c *Config) FileColumns() userfiles.Columns {
	columns := c.Files.Columns
	if c.Analytics.Rule != nil {
		numbers, texts := c.Analytics.Rule.Columns()
		columns.Names = slices.Concat(numbers, texts)
		columns.Text = slices.DeleteFunc(texts, func(name string) bool { return slices.Contains(numbers, name) })
	}
	return columns
}
