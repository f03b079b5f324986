package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

var released = map[string]string{
	"pipeline": `
import "iter"
type Ledger interface{ Append(Entry) error }
type Entry struct{ Round int; Cause Cause }
func (Entry) Hash() string { return "" }
type Cause string
const Goal Cause = "goal"
type Page[T any] struct{ Items []T }
func (Page[T]) First() (first T) { return }
func Run(Ledger, int) {}
func Entries() iter.Seq[Entry] { return nil }`,
	"client": `
import "example.com/m/pipeline"
func Last() (entry pipeline.Entry) { return }`,
}

// moved has the same API, with its types in another package and one of them renamed.
var moved = map[string]string{
	"store": `
type Log interface{ Append(Entry) error }
type Entry struct{ Round int; Cause Cause; Added bool }
func (Entry) Hash() string { return "" }
type Cause string
type Page[T any] struct{ Items []T }
func (Page[T]) First() (first T) { return }
type Twin Entry`,
	"pipeline": `
import ("iter"; "example.com/m/store")
type (Ledger = store.Log; Entry = store.Entry; Cause = store.Cause; Page[T any] = store.Page[T])
const Goal Cause = "goal"
func Run(Ledger, int) {}
func Entries() iter.Seq[Entry] { return nil }`,
	"client": `
import "example.com/m/store"
func Last() (entry store.Entry) { return }`,
}

// writeModule writes packages to a new folder, with one piece of text replaced.
func writeModule(t *testing.T, packages map[string]string, from, to string) string {
	files := fstest.MapFS{"go.mod": {Data: []byte("module example.com/m\ngo 1.26.0\n")}}
	for name, source := range packages {
		source = strings.ReplaceAll("package "+name+source, from, to)
		files[name+"/source.go"] = &fstest.MapFile{Data: []byte(source)}
	}
	folder := t.TempDir()
	if err := os.CopyFS(folder, files); err != nil {
		t.Fatal(err)
	}
	return folder
}

func TestAMoveIsAllowedAndABreakIsNot(t *testing.T) {
	file := filepath.Join(t.TempDir(), "api")
	if err := store(writeModule(t, released, "", ""), file); err != nil {
		t.Fatal(err)
	}
	if err := check(writeModule(t, moved, "", ""), []string{file}); err != nil {
		t.Fatalf("the move alone was refused:\n%v", err)
	}
	for name, c := range map[string]struct{ from, to, message string }{
		"removed function":            {"func Run", "func run", "pipeline.Run: removed"},
		"changed signature":           {"Ledger, int)", "Ledger, int64)", "pipeline.Run: changed"},
		"removed field of a move":     {"Round int; ", "", "Entry.Round: removed"},
		"changed field of a move":     {"Round int;", "Round uint;", "Entry.Round: changed"},
		"removed method of a move":    {"Hash()", "hash()", "Entry.Hash: removed"},
		"method needs a pointer":      {"(Entry) Hash", "(*Entry) Hash", "Entry.Hash: removed"},
		"interface gains a method":    {"Entry) error }", "Entry) error; Close() }", "Close: added"},
		"no longer comparable":        {"Added bool", "Added []bool", "old is comparable, new is not"},
		"field of a generic move":     {"Items []T", "Items *T", "Items: changed"},
		"method of a generic move":    {"First()", "first()", "First: removed"},
		"narrower alias":              {"Page[T any] =", "Page[T comparable] =", "pipeline.Page: changed"},
		"changed type argument":       {"Seq[Entry]", "Seq[Cause]", "pipeline.Entries: changed"},
		"changed constant":            {`"goal"`, `"target"`, "pipeline.Goal: value changed"},
		"a copy in place of an alias": {"Entry = store.Entry", "Entry store.Entry", "client.Last: changed"},
		"another type of that shape":  {"entry store.Entry", "entry store.Twin", "client.Last: changed"},
		"removed package":             {"package client", "package main", "package example.com/m/client: removed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := check(writeModule(t, moved, c.from, c.to), []string{file})
			if err == nil || !strings.Contains(err.Error(), c.message) {
				t.Errorf("want %q, got: %v", c.message, err)
			}
		})
	}
}
