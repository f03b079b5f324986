package jsonrows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// What peek and peekValue give in place of a byte.
const (
	endOfInput = -1
	tooDeep    = -2
)

// plainStart marks the bytes that start no space and no comment.
var plainStart = func() (table [256]bool) {
	for b := '!'; b <= '~'; b++ {
		table[b] = b != '#' && b != '/' && b != '`'
	}
	return table
}()

// peek gives the next byte after any spaces, comments and byte order marks.
func (s *Scanner) peek() int {
	for s.at < len(s.data) {
		b := s.data[s.at]
		if plainStart[b] {
			return int(b)
		}
		blank := 1
		if b != ' ' {
			blank = blankLength(s.data[s.at:])
		}
		if blank == 0 {
			return int(b)
		}
		s.at += blank
	}
	return endOfInput
}

func blankLength(rest []byte) int {
	switch b := rest[0]; {
	case b == '\n', b == '\r', b == '\t', b == 0, b == 0x1a, b == 0x1e:
		return 1
	case b == '#', b == '`', bytes.HasPrefix(rest, []byte("//")):
		if end := bytes.IndexAny(rest, "\r\n"); end >= 0 {
			return end
		}
		return len(rest)
	case bytes.HasPrefix(rest, []byte("\uFEFF")):
		return len("\uFEFF")
	case bytes.HasPrefix(rest, []byte("\u00a0")):
		return len("\u00a0")
	default:
		return 0
	}
}

func (s *Scanner) take(b int) bool {
	if s.peek() != b {
		return false
	}
	s.at++
	return true
}

func (s *Scanner) expected(what string) error {
	if s.peek() == endOfInput {
		return fmt.Errorf("the JSON is cut short where %s should be", what)
	}
	return fmt.Errorf("the JSON is damaged where %s should be", what)
}

var nestedTooDeep = cell.OfBytes(cell.Other, fmt.Appendf(nil, "value that is nested more than %d deep", cell.MaxDepth))

// peekValue is peek for a value in an object or list at some depth. It passes over
// one that would nest too deep, with no more check than that it ends, and gives tooDeep.
func (s *Scanner) peekValue(depth int) (next int, err error) {
	next = s.peek()
	if depth < cell.MaxDepth || (next != '{' && next != '[') {
		return next, nil
	}
	for open := 0; ; {
		switch s.peek() {
		case endOfInput:
			return tooDeep, s.expected("the end of a nested value")
		case '"':
			if _, _, err := s.quoted(); err != nil {
				return tooDeep, err
			}
			continue
		case '{', '[':
			open++
		case '}', ']':
			open--
		}
		s.at++
		if open == 0 {
			return tooDeep, nil
		}
	}
}

// object sets a field's members. With no field it only checks them.
func (s *Scanner) object(field *cell.Field, depth int) error {
	s.at++
	for next := s.peek(); next != '}'; {
		if next != '"' {
			return s.expected("a name in double quotes")
		}
		member, err := s.name(field)
		if err != nil {
			return err
		}
		var value cell.Value
		next, err = s.peekValue(depth)
		switch next {
		case '"':
			err = s.text(&value, member != nil)
		case tooDeep:
			value = nestedTooDeep
		case '{':
			err = s.object(member, depth+1)
		case '[':
			value, err = s.list(member != nil, depth+1)
		default:
			err = s.word(&value)
		}
		if err != nil {
			return err
		}
		if member != nil && next != '{' {
			s.rows.Set(member, value)
		}
		next = s.peek()
		if next == ',' {
			s.at++
			next = s.peek()
		} else if next != '}' {
			return s.expected(`a "," or "}"`)
		}
	}
	s.at++
	return nil
}

func (s *Scanner) name(field *cell.Field) (*cell.Field, error) {
	name, plain, err := s.quoted()
	if err != nil {
		return nil, err
	}
	if !s.take(':') {
		return nil, s.expected(`a ":"`)
	}
	if field == nil {
		return nil, nil
	}
	if !plain {
		// A name with a wrong escape stays as it is written.
		name, _ = unescape(name)
	}
	return field.Member(bytes.TrimSpace(name)), nil
}

// plainInText marks the bytes of a string that stand for themselves.
var plainInText = func() (table [256]bool) {
	for b := range utf8.RuneSelf {
		table[b] = b != '"' && b != '\\' && b != '\n' && b != '\r'
	}
	return table
}()

// quoted gives what stands between quotes, and whether that is ASCII with no escape.
func (s *Scanner) quoted() (text []byte, plain bool, err error) {
	data, start := s.data, s.at+1
	plain = true
	for i := start; i < len(data); i++ {
		b := data[i]
		if plainInText[b] {
			continue
		}
		switch b {
		case '"':
			s.at = i + 1
			return data[start:i], plain, nil
		case '\n', '\r':
			s.at = i
			return nil, false, s.expected("a closing quote")
		case '\\':
			i++
		}
		plain = false
	}
	s.at = len(data)
	return nil, false, s.expected("a closing quote")
}

// unescape takes text that is not UTF-8 for Windows-1252.
func unescape(text []byte) (_ []byte, sound bool) {
	if !utf8.Valid(text) {
		text, _ = charmap.Windows1252.NewDecoder().Bytes(text) // every byte decodes
	}
	if bytes.IndexByte(text, '\\') < 0 {
		return text, true
	}
	var decoded string
	if json.Unmarshal(fmt.Appendf(nil, `"%s"`, text), &decoded) != nil {
		return text, false
	}
	return []byte(decoded), true
}

var (
	wrongEscape = cell.OfBytes(cell.Other, []byte("string with a wrong escape"))
	objectItem  = cell.OfBytes(cell.Other, []byte("object"))
)

func (s *Scanner) text(value *cell.Value, wanted bool) error {
	text, sound, err := s.quoted()
	if wanted && !sound {
		text, sound = unescape(text)
	}
	*value = cell.OfBytes(cell.Text, text)
	if !sound {
		*value = wrongEscape
	}
	return err
}

func (s *Scanner) word(value *cell.Value) error {
	data, end, digits, points := s.data, s.at, 0, 0
	for ; end < len(data); end++ {
		b := data[end]
		if b-'0' <= 9 {
			digits++
		} else if b == '.' {
			points++
		} else if b <= ' ' || b == ',' || b == ']' || b == '}' {
			break
		}
	}
	*value, s.at = cell.OfBytes(cell.Numeral, data[s.at:end]), end
	word := value.Text()
	if spelling.IsPadded(word) {
		value.Kind = cell.Text
		return nil
	}
	if digits > 0 && points <= 1 && digits+points == len(spelling.Unsigned(word)) {
		return nil
	}
	if truth, isBool := spelling.ReadBool(word); isBool {
		*value = cell.OfBool(truth)
	} else if word == "null" || word == "None" {
		*value = cell.Value{}
	} else if _, isNumber := spelling.PlainNumber(word); !isNumber {
		return s.expected("a value")
	}
	return nil
}

func (s *Scanner) list(wanted bool, depth int) (list cell.Value, _ error) {
	if wanted {
		s.rows.OpenList()
	}
	for s.at++; !s.take(']'); {
		item := objectItem
		next, err := s.peekValue(depth)
		switch next {
		case '"':
			err = s.text(&item, wanted)
		case tooDeep:
			item = nestedTooDeep
		case '{':
			err = s.object(nil, depth+1)
		case '[':
			_, err = s.list(wanted, depth+1)
		default:
			err = s.word(&item)
		}
		if wanted && next != '[' && err == nil {
			s.rows.Item(item)
			err = s.rows.Err()
		}
		if err != nil {
			return list, err
		}
		if !s.take(',') && s.peek() != ']' && !s.spaced {
			return list, s.expected(`a "," or "]"`)
		}
	}
	if wanted {
		list = s.rows.CloseList()
	}
	return list, nil
}
