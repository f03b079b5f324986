package firstreading

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
)

const (
	// Nodes are members and lists. A number in a list is too small to count.
	maxValueNodes = 1 << 19
	maxNameLength = 1024
	maxJSONDepth  = 32
	endOfInput    = -1
)

var jsonStart = regexp.MustCompile(`^(\s|(#|//|\x60{3})[^\r\n]*[\r\n])*(\{|\[\s*[{\]])`)

func startsJSON(head []byte) bool { return jsonStart.Match(head[:min(len(head), 4096)]) }

// jsonReader reads objects, alone or in arrays, as rows. Unlike encoding/json
// it takes the NaN that Python writes, and packs lists of numbers.
type jsonReader struct {
	input *bufio.Reader
	// nodes is how many more may be read.
	nodes int
	// numbers counts those in all lists. maxMembers is for each row.
	numbers, maxNumbers, maxMembers int
	token                           []byte
}

func (j *jsonReader) next() int {
	b, err := j.input.ReadByte()
	if err == nil {
		return int(b)
	}
	return endOfInput
}

// peek gives the next byte after any spaces, comments and byte order marks.
func (j *jsonReader) peek() int {
	for inComment := false; ; {
		b := j.next()
		switch {
		case b == endOfInput:
			return b
		case b == '\r' || b == '\n':
			inComment = false
		case inComment, b == ' ', b == '\t', b == 0, b == 0x1a, b == 0x1e:
		case b == '#', b == '`', b == '/' && j.skip("/"):
			inComment = true
		case b == 0xef && j.skip("\xbb\xbf"), b == 0xc2 && j.skip("\xa0"):
		default:
			if j.input.UnreadByte() != nil {
				return '/' // looked past, and not JSON in any case
			}
			return b
		}
	}
}

func (j *jsonReader) skip(text string) bool {
	if ahead, _ := j.input.Peek(len(text)); string(ahead) != text {
		return false
	}
	_, _ = j.input.Discard(len(text))
	return true
}

func (j *jsonReader) take(b int) bool { return j.peek() == b && j.next() == b }

func (j *jsonReader) expected(what string) error {
	if j.peek() == endOfInput {
		return fmt.Errorf("the JSON is cut short where %s should be", what)
	}
	return fmt.Errorf("the JSON is damaged where %s should be", what)
}

func (j *jsonReader) eachRow(visit func(row) error) error {
	for inArray := false; ; {
		switch {
		case j.take(','):
		case !inArray && j.take('['), inArray && j.take(']'):
			inArray = !inArray
		case !inArray && j.peek() == endOfInput:
			return nil
		case j.peek() != '{':
			return j.expected(`a row, which starts with "{",`)
		default:
			var r row
			if err := j.members(&r, "", 0); err != nil {
				return err
			}
			if err := visit(r); err != nil {
				return err
			}
		}
	}
}

func (j *jsonReader) enter(depth int) error {
	j.nodes--
	if j.nodes < 0 {
		return tooLarge("the JSON has more than %d objects, members and lists; send Arrow", maxValueNodes)
	}
	if depth > maxJSONDepth {
		return tooLarge("the JSON nests more than %d deep", maxJSONDepth)
	}
	return nil
}

// members adds an object to a row, with "/" between the names of nested ones.
func (j *jsonReader) members(r *row, prefix string, depth int) error {
	if err := j.enter(depth); err != nil {
		return err
	}
	for j.next(); !j.take('}'); {
		if j.peek() != '"' {
			return j.expected("a name in double quotes")
		}
		name, err := j.text()
		if err != nil {
			return err
		}
		name = prefix + strings.TrimSpace(name)
		if len(name) > maxNameLength {
			return tooLarge("the name %s has more than %d bytes", arrowipc.Quote(name), maxNameLength)
		}
		// Long names repeat in every member below them.
		j.nodes -= len(prefix) / 64
		if !j.take(':') {
			return j.expected(`a ":"`)
		}
		if j.peek() == '{' {
			err = j.members(r, name+"/", depth+1)
		} else {
			var cell value
			cell, err = j.value(depth + 1)
			r.names, r.cells = append(r.names, name), append(r.cells, cell)
		}
		if err != nil {
			return err
		}
		if len(r.names) > j.maxMembers {
			return tooLarge("a row has more than %d columns", j.maxMembers)
		}
		if !j.take(',') && j.peek() != '}' {
			return j.expected(`a "," or "}"`)
		}
	}
	return nil
}

func (j *jsonReader) value(depth int) (value, error) {
	if err := j.enter(depth); err != nil {
		return value{}, err
	}
	switch j.peek() {
	case '"':
		text, err := j.text()
		return textValue(text), err
	case '[':
		return j.list(depth)
	case '{':
		return textValue("{...}"), j.members(new(row), "", depth)
	default:
		return j.word()
	}
}

func (j *jsonReader) text() (string, error) {
	j.token = append(j.token[:0], byte(j.next()))
	for escaped := false; ; {
		b := j.next()
		if b == endOfInput || b == '\n' || b == '\r' {
			return "", j.expected("a closing quote")
		}
		j.token = append(j.token, byte(b))
		if b == '"' && !escaped {
			break
		}
		escaped = b == '\\' && !escaped
	}
	text := string(j.token)
	if !utf8.ValidString(text) {
		text, _ = charmap.Windows1252.NewDecoder().String(text) // every byte decodes
	}
	if bytes.IndexByte(j.token, '\\') < 0 {
		return text[1 : len(text)-1], nil
	}
	if json.Unmarshal([]byte(text), &text) != nil {
		return "", errors.New("a JSON string has a wrong escape")
	}
	return text, nil
}

func (j *jsonReader) word() (value, error) {
	j.token = j.token[:0]
	for b := j.next(); b != endOfInput; b = j.next() {
		if b <= ' ' || b == ',' || b == ']' || b == '}' {
			_ = j.input.UnreadByte()
			break
		}
		j.token = append(j.token, byte(b))
	}
	word := string(j.token)
	if number, ok := plainNumber(word); ok && !isPadded(word) {
		return number, nil
	}
	if truth, ok := readBool(word); ok {
		return boolValue(truth), nil
	}
	if word == "null" || word == "None" {
		return value{}, nil
	}
	if digits := strings.TrimPrefix(word, "-"); digits != "" && leadingDigits(digits) == len(digits) {
		return textValue(word), nil
	}
	return value{}, j.expected("a value")
}

// list gives numbers, or lists of them. Any other list is no variable and no
// key, and becomes a short text.
func (j *jsonReader) list(depth int) (value, error) {
	list := value{kind: floatKind, depth: 1}
	others, uneven := 0, false
	for j.next(); !j.take(']'); {
		item, err := j.value(depth + 1)
		if err != nil {
			return value{}, err
		}
		if item.kind == textKind && !isPadded(item.text) {
			if quoted, ok := plainNumber(item.text); ok {
				item = quoted
			}
		}
		if x, ok := item.number(); ok || item.kind == nullKind {
			if !ok {
				x = math.NaN() // as JavaScript writes it
			}
			list.numbers = append(list.numbers, x)
			j.nodes++
			j.numbers++
			if j.numbers > j.maxNumbers {
				return value{}, tooLarge("the JSON's lists have more than %d numbers; send Arrow", j.maxNumbers)
			}
		} else if item.depth > 0 {
			uneven = uneven || (list.items != nil && list.depth != item.depth+1)
			list.items, list.depth = append(list.items, item), item.depth+1
		} else {
			others++
			uneven = uneven || item.kind == misfitKind
		}
		if !j.take(',') && j.peek() != ']' {
			return value{}, j.expected(`a "," or "]"`)
		}
	}
	switch {
	case others > 0 && !uneven && list.numbers == nil && list.items == nil:
		return textValue("[...]"), nil
	case others > 0 || uneven || (list.numbers != nil && list.items != nil):
		return misfitValue("[...]"), nil
	default:
		return list, nil
	}
}
