package config

import (
	"fmt"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

// queryWarnings points at the words of queries that may be misread. The queries have been parsed before.
func (c *Config) queryWarnings() (warnings []*Error) {
	warnOfWords := func(key string, tree condition.Node) {
		for _, doubt := range condition.Doubts(tree) {
			warnings = append(warnings, c.Errorf(key, "%s", doubt))
		}
	}
	for i, q := range c.queries {
		for j, text := range q.Where {
			conditions, _ := condition.Parse(text)
			warnOfWords(fmt.Sprintf("queries[%d].where[%d]", i, j), conditions)
		}
		for j, text := range q.Select {
			item, _ := condition.ParseItem(text)
			for _, aggregate := range item.Aggregates {
				if aggregate.Filter != nil {
					warnOfWords(fmt.Sprintf("queries[%d].select[%d]", i, j), aggregate.Filter)
				}
			}
		}
		for j, name := range q.GroupBy {
			if strings.Contains(strings.ToLower(name), " as ") {
				warnings = append(warnings, c.Errorf(fmt.Sprintf("queries[%d].group_by[%d]", i, j),
					"%s is taken for one column's name; to rename a key, put that in select and only the column here", quote(name)))
			}
		}
	}
	return warnings
}
