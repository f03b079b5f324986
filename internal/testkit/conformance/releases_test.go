package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

type recordedReleases struct {
	Source    string
	CSV       []csvCase
	Operators []struct {
		Name string
		// Operators are listed outermost first.
		Operators      []operator
		Releases, Kept []release
	}
}

type csvCase struct {
	Name     string
	Mode     sinks.CSVSaveMode
	KeyField string `json:"key_field"`
	// Empty is the file before any release.
	Empty    string
	Releases []release
}

type release struct {
	Key   int64
	Value tagged
	// File is the whole CSV file after the release.
	File          string
	NotFilterable bool `json:"not_filterable"`
}

func TestCSVHasTheSameBytesAsTFFs(t *testing.T) {
	cases := load[recordedReleases](t, "tff_releases.json").CSV
	require.NotEmpty(t, cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "releases.csv")
			sink := c.open(t, path)
			assert.Equal(t, c.Empty, readText(t, path))
			for _, r := range c.Releases {
				require.NoError(t, sink.Release(t.Context(), r.Value.tree(t), r.Key))
				require.Equal(t, r.File, readText(t, path), "after key %d", r.Key)
			}
		})
	}
}

func TestCSVContinuesAFileThatTFFWrote(t *testing.T) {
	for _, c := range load[recordedReleases](t, "tff_releases.json").CSV {
		t.Run(c.Name, func(t *testing.T) {
			before := c.Empty
			for _, r := range c.Releases {
				path := filepath.Join(t.TempDir(), "releases.csv")
				require.NoError(t, os.WriteFile(path, []byte(before), 0o600))
				require.NoError(t, c.open(t, path).Release(t.Context(), r.Value.tree(t), r.Key))
				require.Equal(t, r.File, readText(t, path), "after key %d", r.Key)
				before = r.File
			}
		})
	}
}

func (c csvCase) open(t *testing.T, path string) *sinks.CSVFile {
	sink, err := sinks.NewCSVFile(path, sinks.CSVOptions{SaveMode: c.Mode, KeyField: c.KeyField})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sink.Close()) })
	return sink
}

func readText(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestOperatorsPassOnWhatTFFsDo(t *testing.T) {
	cases := load[recordedReleases](t, "tff_releases.json").Operators
	require.NotEmpty(t, cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			memory := sinks.NewMemory()
			var manager sinks.ReleaseManager = memory
			for _, operator := range slices.Backward(c.Operators) {
				var err error
				manager, err = operator.around(manager)
				require.NoError(t, err)
			}
			for _, r := range c.Releases {
				if err := manager.Release(t.Context(), r.Value.tree(t), r.Key); r.NotFilterable {
					require.ErrorIs(t, err, sinks.ErrNotFilterable)
				} else {
					require.NoError(t, err)
				}
			}
			got := memory.Values()
			require.Len(t, got, len(c.Kept))
			for i, r := range c.Kept {
				assert.Equal(t, sinks.KeyedValue{Key: r.Key, Value: r.Value.tree(t)}, got[i])
			}
		})
	}
}

// operator has one field set.
type operator struct {
	Every, After int
	Group        bool
	// Only lists the prefixes of the paths to keep.
	Only []string
}

func (o operator) around(inner sinks.ReleaseManager) (sinks.ReleaseManager, error) {
	switch {
	case o.Every > 0:
		return sinks.NewPeriodic(inner, o.Every)
	case o.After > 0:
		return sinks.NewDelayed(inner, o.After)
	case o.Group:
		return sinks.NewGrouping(sinks.NewMemory(), inner)
	default:
		return sinks.NewFiltering(inner, func(path schemas.Path) bool {
			return slices.ContainsFunc(o.Only, func(prefix string) bool { return strings.HasPrefix(path.String(), prefix) })
		}), nil
	}
}

// tagged is a Python value with its type.
type tagged struct {
	Type, Text string
	Names      []string
	Shape      []int
	Items      []tagged
}

func (v tagged) tree(t *testing.T) any {
	items := make([]any, len(v.Items))
	for i, item := range v.Items {
		items[i] = item.tree(t)
	}
	switch v.Type {
	case "list":
		return items
	case "map":
		members := map[string]any{}
		for i, name := range v.Names {
			members[name] = items[i]
		}
		return members
	case "struct":
		var fields schemas.Struct
		for i, name := range v.Names {
			fields = append(fields, schemas.Field{Name: name, Value: items[i]})
		}
		return fields
	case "tensor":
		if v.Text == "int64" {
			return tensorOf[int64](items, v.Shape)
		}
		return tensorOf[float64](items, v.Shape)
	default:
		return v.leaf(t)
	}
}

func (v tagged) leaf(t *testing.T) (leaf any) {
	var err error
	switch v.Type {
	case "int":
		leaf, err = strconv.ParseInt(v.Text, 10, 64)
	case "float":
		leaf, err = strconv.ParseFloat(v.Text, 64)
	case "bool":
		leaf, err = strconv.ParseBool(v.Text)
	case "str":
		leaf = v.Text
	case "bytes":
		leaf = []byte(v.Text)
	default:
		require.Equal(t, "NoneType", v.Type)
	}
	require.NoError(t, err)
	return leaf
}

func tensorOf[T schemas.Number](items []any, shape []int) schemas.Tensor {
	values := make([]T, len(items))
	for i, item := range items {
		values[i] = item.(T)
	}
	tensor := schemas.NewTensor(values)
	tensor.Shape = shape
	return tensor
}
