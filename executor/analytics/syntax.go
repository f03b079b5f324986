package analytics

import (
	"reflect"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

const syntaxVersion = 2

// record is Settings as the ledger holds them.
type record struct {
	Settings
	// Syntax is left out if the first syntax reads the queries rightly. So a config that
	// uses nothing newer is recorded as it always was, and keeps its noise in a replay.
	Syntax int `json:"syntax,omitempty"`
}

func recordOf(settings Settings, of edition) record {
	if _, err := newPlan(settings, edition{firstSyntax: true}); err != nil {
		// It may parse alike and still be new, as a key in select is.
		return record{settings, syntaxVersion}
	}
	for _, q := range settings.Queries {
		alike := readAlike(q.Select, condition.ParseItem, condition.ParseFirstItem) && readAlike(q.Where, condition.Parse, condition.ParseFirst)
		if !alike && !of.firstSyntax {
			return record{settings, syntaxVersion}
		}
	}
	return record{Settings: settings}
}

func readAlike[Tree any](texts []string, parse, parseFirst func(string) (Tree, error)) bool {
	for _, text := range texts {
		// The plan has parsed them.
		tree, _ := parse(text)
		first, err := parseFirst(text)
		if err != nil || !reflect.DeepEqual(tree, first) {
			return false
		}
	}
	return true
}
