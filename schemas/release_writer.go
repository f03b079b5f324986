package schemas

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/arrowjson"
)

// WriteRelease writes an Arrow stream of one row: `round`, then the top-level
// members of a value tree that holds no Reference. A list becomes a struct
// whose names are its indexes, and a bare leaf the column `value`. A tree
// that holds tables gives their rows instead, stacked after a column `round`.
//
// The same value gives the same bytes, and tensors go to w uncopied.
func WriteRelease(w io.Writer, round int64, value any) error {
	return Instructions{}.WriteRelease(w, round, value)
}

// Instructions tell devices how to train from a release. Any may be empty.
type Instructions struct {
	// Config is the JSON of the round after the release.
	Config string
	// Updates is what to send: "values", "deltas" or "gradients".
	Updates string
	// Secure says that updates must be masked.
	Secure bool
	// Partial says that an update may leave any variable out.
	Partial bool
	// Sync is the JSON of pairs of a pattern and "on_write", "on_read" or "none". The
	// first that matches a variable's name applies, and the default is "on_write".
	Sync string
	// LoRA is "product" if an update's LoRA factors may have any rank.
	LoRA string
	// Adapter is the JSON of the settings that scale the model's LoRA factors, under PEFT's
	// names: r, lora_alpha, use_rslora, rank_pattern and alpha_pattern.
	Adapter string
}

// WriteRelease is the function of that name, with the instructions in the schema's metadata.
func (i Instructions) WriteRelease(w io.Writer, round int64, value any) error {
	if table, found, err := StackTables(value); err != nil {
		return err
	} else if found {
		return table.WithRound(round).WriteArrow(w)
	}
	members, err := releaseRow(round, value)
	if err != nil {
		return err
	}
	metadata := map[string]string{
		arrowipc.ConfigKey: i.Config, arrowipc.UpdatesKey: i.Updates,
		arrowipc.SyncKey: i.Sync, arrowipc.LoRAKey: i.LoRA, arrowipc.AdapterKey: i.Adapter,
	}
	maps.DeleteFunc(metadata, func(_, text string) bool { return text == "" })
	if i.Secure {
		metadata[arrowipc.SecureKey] = "true"
	}
	if i.Partial {
		metadata[arrowipc.PartialKey] = "true"
	}
	return writeStream(w, 1, releaseColumns(members), metadata)
}

func releaseColumns(members Struct) []arrowColumn {
	columns := make([]arrowColumn, len(members))
	for i, member := range members {
		columns[i] = releaseColumn(member.Name, member.Value)
	}
	return columns
}

func releaseColumn(name string, tree any) arrowColumn {
	if members, isContainer := membersOf(tree); isContainer {
		return structColumn(name, 1, releaseColumns(members))
	}
	present := []bool{true}
	switch leaf := tree.(type) {
	case Tensor:
		return tensorColumn(name, leaf, present, leaf.Data)
	case string:
		return bytesColumn(name, arrow.BinaryTypes.String, present, strings.ToValidUTF8(leaf, "\uFFFD"))
	case []byte:
		return bytesColumn(name, arrow.BinaryTypes.Binary, present, string(leaf))
	case time.Time:
		return newColumn(name, arrow.FixedWidthTypes.Timestamp_us, present, nil, Scalar(leaf.UnixMicro()).Data)
	case bool:
		bitmap := []byte{0}
		if leaf {
			bitmap[0] = 1
		}
		return newColumn(name, arrow.FixedWidthTypes.Boolean, present, nil, bitmap)
	default:
		return newColumn(name, arrow.Null, []bool{false}, nil)
	}
}

// WriteReleaseJSON writes the same row as WriteRelease, as one line of JSON
// with its newline. Tensors are nested arrays, floats take their shortest
// exact form, NaN and infinities are null, and []byte is base64. The rows of
// tables go in an array, `rows`, beside `round`.
func WriteReleaseJSON(w io.Writer, round int64, value any) error {
	if table, found, err := StackTables(value); err != nil {
		return err
	} else if found {
		return writeTableRelease(w, round, table.WithRound(round))
	}
	members, err := releaseRow(round, value)
	if err != nil {
		return err
	}
	encoder := arrowjson.Encoder{Writer: w}
	encodeJSON(&encoder, members)
	encoder.Raw("\n")
	return encoder.Flush()
}

func encodeJSON(e *arrowjson.Encoder, tree any) {
	switch node := tree.(type) {
	case Struct:
		e.Raw("{")
		for i, member := range node {
			e.Key(i, member.Name)
			encodeJSON(e, member.Value)
		}
		e.Raw("}")
	case []any:
		e.Raw("[")
		for i, item := range node {
			e.Comma(i)
			encodeJSON(e, item)
		}
		e.Raw("]")
	case Tensor:
		e.Tensor(node.DType.element(), node.Shape, node.Data)
	case string:
		e.String(node)
	case []byte:
		e.Binary(node)
	case time.Time:
		e.Time(node)
	case bool:
		e.Raw(strconv.FormatBool(node))
	default:
		e.Raw("null")
	}
}

// ErrNotEncodable is wrapped by the error of a value that a release cannot
// hold. Nothing has been written then, and trying again cannot help.
var ErrNotEncodable = errors.New("the value cannot be written as a release")

// maxReleaseDepth leaves room for a tensor's items within Arrow's limit.
const maxReleaseDepth = arrowipc.MaxDepth - 2

// releaseRow gives the columns of a release. In it every container is a Struct
// or []any, and every leaf a sound Tensor, bool, string, []byte, time.Time or nil.
func releaseRow(round int64, value any) (Struct, error) {
	tree, err := normalize(value, nil)
	if err != nil {
		return nil, err
	}
	members, isContainer := membersOf(tree)
	if !isContainer {
		members = Struct{{"value", tree}}
	}
	if slices.ContainsFunc(members, func(member Field) bool { return member.Name == roundColumn }) {
		return nil, notEncodable(Path{roundColumn}, "that name is taken by the release's own round")
	}
	return append(Struct{{roundColumn, Scalar(round)}}, members...), nil
}

// membersOf names a list's members by their indexes, as Flatten does.
func membersOf(tree any) (members Struct, isContainer bool) {
	list, isList := tree.([]any)
	if !isList {
		members, isContainer = tree.(Struct)
		return members, isContainer
	}
	for i, item := range list {
		members = append(members, Field{strconv.Itoa(i), item})
	}
	return members, true
}

func notEncodable(path Path, format string, args ...any) error {
	return fmt.Errorf("%w: %q: %s", ErrNotEncodable, path.String(), fmt.Sprintf(format, args...))
}

func normalize(tree any, path Path) (any, error) {
	if len(path) > maxReleaseDepth {
		return nil, notEncodable(path, "it nests more than %d deep", maxReleaseDepth)
	}
	switch node := tree.(type) {
	case Reference:
		return nil, notEncodable(path, "it is a reference; call MaterializeValue first")
	case map[string]any:
		return normalizeStruct(sortedMembers(node), path)
	case Model:
		return normalizeStruct(sortedMembers(node), path)
	case map[string]float64:
		return normalizeStruct(sortedMembers(node), path)
	case Struct:
		return normalizeStruct(node, path)
	case []any:
		list := make([]any, len(node))
		for i, item := range node {
			var err error
			if list[i], err = normalize(item, append(path, i)); err != nil {
				return nil, err
			}
		}
		return list, nil
	case Tensor:
		if err := node.Check(); err != nil {
			return nil, notEncodable(path, "%v", err)
		}
		return node, nil
	case nil, time.Time:
		return node, nil
	default:
		return normalizeLeaf(reflect.ValueOf(tree), path)
	}
}

func sortedMembers[T any](node map[string]T) Struct {
	members := make(Struct, 0, len(node))
	for _, name := range slices.Sorted(maps.Keys(node)) {
		members = append(members, Field{name, node[name]})
	}
	return members
}

func normalizeStruct(node Struct, path Path) (any, error) {
	members, seen := make(Struct, len(node)), make(map[string]bool, len(node))
	for i, member := range node {
		path := append(path, member.Name)
		if seen[member.Name] || !utf8.ValidString(member.Name) {
			return nil, notEncodable(path, "the name is repeated or is not UTF-8")
		}
		value, err := normalize(member.Value, path)
		if err != nil {
			return nil, err
		}
		members[i], seen[member.Name] = Field{member.Name, value}, true
	}
	return members, nil
}

// normalizeLeaf goes by kind, so that named types such as Reason work too.
func normalizeLeaf(leaf reflect.Value, path Path) (any, error) {
	kind := leaf.Kind()
	isBytes := kind == reflect.Slice && leaf.Type().Elem().Kind() == reflect.Uint8
	switch {
	case (isBytes || kind == reflect.String) && leaf.Len() > math.MaxInt32:
		return nil, notEncodable(path, "it is longer than 2 GiB")
	case isBytes:
		return leaf.Bytes(), nil
	case kind == reflect.String:
		return leaf.String(), nil
	case kind == reflect.Bool:
		return leaf.Bool(), nil
	case dtypesOfKinds[kind].Valid():
		return conformTensor(TensorOf(dtypesOfKinds[kind]), leaf.Interface())
	case kind == reflect.Slice && dtypesOfKinds[leaf.Type().Elem().Kind()].Valid():
		return conformTensor(TensorOf(dtypesOfKinds[leaf.Type().Elem().Kind()], leaf.Len()), leaf.Interface())
	default:
		return nil, notEncodable(path, "a %s is no tensor, number, bool or string", leaf.Type())
	}
}
