package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/fedstreamer/streamer/"

// graph gives each package's imports. This module's packages go by their folders.
type graph map[string][]string

// readGraph takes in the files of every platform and build tag, but no tests.
func readGraph(t *testing.T) graph {
	const root = "../../.."
	g := graph{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		folder := strings.TrimPrefix(filepath.Dir(path), root+"/")
		for _, spec := range file.Imports {
			g[folder] = append(g[folder], strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module))
		}
		return nil
	}))
	return g
}

func under(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") })
}

// route gives a chain of imports from a package into one of the folders, or nil.
func (g graph) route(from string, folders []string, seen map[string]bool) []string {
	if under(from, folders...) {
		return []string{from}
	}
	for _, next := range g[from] {
		if !seen[next] {
			seen[next] = true
			if rest := g.route(next, folders, seen); rest != nil {
				return append([]string{from}, rest...)
			}
		}
	}
	return nil
}

const kafkaGo = "github.com/segmentio/kafka-go"

func TestFoldersReachOnlyWhatLiesBelowThem(t *testing.T) {
	g := readGraph(t)
	for folder, forbidden := range map[string][]string{
		"schemas":               {"executor", "sources", "sinks", "pipeline", "cluster", kafkaGo},
		"executor":              {"sources", "sinks", "pipeline", "cluster", kafkaGo},
		"sources":               {"executor", "sinks", "pipeline"},
		"sinks":                 {"executor", "sources", "pipeline"},
		"pipeline":              {"client", "config", "internal/kafka/broker"},
		"client":                {"executor", "sinks", "program"},
		"program":               {"sources", "sinks", "pipeline", "cluster", kafkaGo},
		"cluster":               {"schemas", "executor", "sources", "sinks", "pipeline", "internal"},
		"pipeline/internal/cut": {"pipeline/internal/feed", "pipeline/internal/fold", "pipeline/internal/commit", "pipeline/internal/fleet", "sinks"},
		"helper":                {"pipeline", "config", "sources", "sinks", "cluster", "client", "internal/kafka", kafkaGo, "github.com/twmb/franz-go"},
		"cmd":                   {"testing", "github.com/stretchr/testify"},
	} {
		checked := 0
		for from := range g {
			if under(from, folder) {
				checked++
				assert.Empty(t, strings.Join(g.route(from, forbidden, map[string]bool{}), " → "))
			}
		}
		assert.NotZero(t, checked, "%s has no packages", folder)
	}
}

func TestOnlyTestKitsInInternalReachThePipeline(t *testing.T) {
	g := readGraph(t)
	groups := map[string]bool{}
	for from := range g {
		if under(from, "internal") && !under(from, "internal/testkit") {
			groups[strings.Split(from, "/")[1]] = true
			assert.Empty(t, strings.Join(g.route(from, []string{"pipeline", "config"}, map[string]bool{}), " → "))
		}
	}
	assert.Equal(t, map[string]bool{"format": true, "kafka": true, "kernels": true, "system": true}, groups)
}

func TestLibrariesStayBehindTheirPackages(t *testing.T) {
	g := readGraph(t)
	for library, users := range map[string][]string{
		kafkaGo:                    {"internal/kafka", "internal/kafka/login", "internal/testkit/soak"},
		"github.com/twmb/franz-go": {"internal/kafka/broker"},
		"github.com/gomlx":         {"executor/backends/xla/internal/device"},
		"github.com/spf13/cobra":   {"cmd/streamer"},
		"go.etcd.io/bbolt":         {"helper"},
	} {
		var found []string
		for from, imports := range g {
			if slices.ContainsFunc(imports, func(path string) bool { return under(path, library) }) {
				found = append(found, from)
			}
		}
		assert.ElementsMatch(t, users, found, library)
	}
}
