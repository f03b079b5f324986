// Package registry gives a pipeline the schemas of Avro, Protobuf and JSON Schema
// records: from a Schema Registry, or from a file for a topic that has none. Its Client
// also registers the schemas of results.
package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/protobuf"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// The types of schema.
const (
	Avro     = "AVRO"
	Protobuf = "PROTOBUF"
	JSON     = "JSON"
)

// Schema is all that is needed to read a record.
type Schema struct {
	// Type is Avro, Protobuf or JSON.
	Type string
	Text string
	// References has all that the text refers to, each after those that it needs itself.
	References []Reference
	// Message is the Protobuf message of records that have no frame to name it. It
	// may be left out if the text has only one.
	Message string
}

// Reference is a schema that another refers to. For Protobuf, Name is what an import calls it.
type Reference = struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// ReadSchema reads an .avsc or a .proto file, for records that have no frame. A .proto
// file's imports are relative to its folder, or to one above it.
func ReadSchema(path, message string) (schema Schema, err error) {
	schema.Message = message
	switch strings.ToLower(filepath.Ext(path)) {
	case ".avsc":
		schema.Type = Avro
	case ".proto":
		schema.Type = Protobuf
	default:
		return Schema{}, errors.New("must end in .avsc or .proto; JSON needs no schema")
	}
	if schema.Type == Avro && message != "" {
		return Schema{}, errors.New("is an Avro schema, and only Protobuf has a message to name")
	}
	if schema.Text, err = readText(path); err != nil {
		return Schema{}, err
	}
	if schema.Type == Protobuf {
		if err := schema.addImports(filepath.Dir(path), filepath.Base(path), schema.Text, map[string]bool{}); err != nil {
			return Schema{}, err
		}
	}
	_, err = recordschema.Schema(schema).Bare()
	return schema, err
}

func (s *Schema) addImports(folder, name, text string, seen map[string]bool) error {
	imports, err := protobuf.Imports(name, text)
	if err != nil {
		return err
	}
	for _, imported := range imports {
		if seen[imported] {
			continue
		}
		seen[imported] = true
		if len(seen) > recordschema.MaxReferences || recordschema.Schema(*s).Size() > recordschema.MaxSize {
			return recordschema.ErrTooLarge
		}
		text, err := readImport(folder, imported)
		if err != nil {
			return fmt.Errorf("%s imports %q: %w", name, imported, err)
		}
		if err := s.addImports(folder, imported, text, seen); err != nil {
			return err
		}
		s.References = append(s.References, Reference{Name: imported, Text: text})
	}
	return nil
}

// readImport looks upwards, since imports usually start at the root of a tree of packages.
func readImport(folder, name string) (string, error) {
	for ; ; folder = filepath.Dir(folder) {
		text, err := readText(filepath.Join(folder, name))
		if !errors.Is(err, fs.ErrNotExist) {
			return text, err
		}
		if folder == filepath.Dir(folder) {
			return "", errors.New("there is no such file in the schema's folder or above it")
		}
	}
}

func readText(path string) (string, error) {
	data, err := textfile.ReadSmall(path, recordschema.MaxSize)
	if err != nil {
		return "", err
	}
	return textfile.Decode(data)
}
