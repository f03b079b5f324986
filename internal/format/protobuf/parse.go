package protobuf

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// Parse reads a schema, given the files that it imports by their names. Each is the
// text of a .proto file, or a FileDescriptorProto in base64, as serializers register it.
// A missing import matters only to a row in which a field of its types is read.
func Parse(text string, imports map[string]string) (_ *Schema, err error) {
	defer refuseOnPanic(&err)
	l := linker{texts: imports, begun: map[string]bool{}}
	file, err := l.link("schema", text)
	if err != nil {
		return nil, fmt.Errorf("the Protobuf schema is not valid: %w", err)
	}
	b := builder{map[protoreflect.FullName]*Message{}, map[protoreflect.FullName]map[int32][]byte{}}
	s := &Schema{Message{name: string(file.Package()), nested: b.all(file.Messages())}}
	if len(s.file.nested) == 0 {
		return nil, errors.New("the Protobuf schema has no message")
	}
	return s, nil
}

// Imports lists the files that a schema imports, apart from those that are built in.
func Imports(name, text string) (names []string, err error) {
	defer refuseOnPanic(&err)
	file, err := describe(name, text)
	for _, imported := range file.GetDependency() {
		if !isBuiltIn(imported) {
			names = append(names, imported)
		}
	}
	return names, err
}

// refuseOnPanic is deferred, because the parser panics on some texts that are not valid.
func refuseOnPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the Protobuf schema cannot be parsed: %v", cause)
	}
}

type linker struct {
	texts map[string]string
	begun map[string]bool
	files protoregistry.Files
}

func (l *linker) link(name, text string) (protoreflect.FileDescriptor, error) {
	described, err := describe(name, text)
	if err != nil {
		return nil, err
	}
	for _, imported := range described.GetDependency() {
		if err := l.add(imported); err != nil {
			return nil, err
		}
	}
	return protodesc.FileOptions{AllowUnresolvable: true}.New(described, &l.files)
}

func (l *linker) add(name string) error {
	if l.begun[name] {
		return nil
	}
	l.begun[name] = true
	text, given := l.texts[name]
	if !given {
		text = builtIn[name]
	}
	if text == "" {
		return nil
	}
	file, err := l.link(name, text)
	if err != nil {
		return err
	}
	return l.files.RegisterFile(file)
}

func describe(name, text string) (*descriptorpb.FileDescriptorProto, error) {
	if serialized, err := base64.StdEncoding.DecodeString(text); err == nil {
		file := new(descriptorpb.FileDescriptorProto)
		err := proto.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal(serialized, file)
		file.Name = &name
		return file, err
	}
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	// The parser's own checks refuse the option map_entry, which registries write out.
	parsed, err := parser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, err
	}
	// Options hold the defaults, and in editions say which fields have presence.
	_, err = options.InterpretUnlinkedOptions(parsed)
	return parsed.FileDescriptorProto(), err
}
