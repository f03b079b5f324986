// Package textfile reads text in the encodings that editors and spreadsheets
// save: UTF-8, UTF-16 and UTF-32 with or without a mark, and Windows-1252.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// errBinary says that data is not text.
var errBinary = errors.New("not a text file: it holds zero bytes")

const byteOrderMark = "\uFEFF"

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Decode gives a file's text as UTF-8 with no mark and "\n" for each line end.
func Decode(data []byte) (string, error) {
	reader, _ := NewReader(bytes.NewReader(data))
	narrow, err := io.ReadAll(reader)
	if err != nil {
		return "", err
	}
	if bytes.IndexByte(narrow, 0) >= 0 {
		return "", errBinary
	}
	return lineEnds.Replace(String(narrow)), nil
}

// NewReader drops byte order marks and turns UTF-16 and UTF-32 into UTF-8.
// Other bytes pass as they are, and String decodes them. Plain is true when
// the reader changes nothing.
func NewReader(r io.Reader) (reader *bufio.Reader, plain bool) {
	reader = bufio.NewReaderSize(r, 64<<10)
	// A failed Peek fails again on the first read.
	head, _ := reader.Peek(4)
	wide := wideEncoding(head)
	if wide != nil {
		reader = bufio.NewReaderSize(wide.NewDecoder().Reader(reader), 64<<10)
	}
	plain = wide == nil
	for {
		if head, _ := reader.Peek(len(byteOrderMark)); string(head) != byteOrderMark {
			return reader, plain
		}
		_, _ = reader.Discard(len(byteOrderMark))
		plain = false
	}
}

// String reads text as UTF-8 if it is valid, and as Windows-1252 otherwise.
func String(text []byte) string {
	if utf8.Valid(text) {
		return string(text)
	}
	decoded, _ := charmap.Windows1252.NewDecoder().Bytes(text) // every byte decodes
	return string(decoded)
}

// wideEncoding goes by the mark, or else by the zeros around a first
// character that is ASCII.
func wideEncoding(head []byte) encoding.Encoding {
	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	var zeros []byte
	for _, b := range head {
		zeros = append(zeros, '0'+min(b, 1))
	}
	switch pattern := string(zeros); {
	case starts("\xff\xfe\x00\x00"), pattern == "1000":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case starts("\x00\x00\xfe\xff"), pattern == "0001":
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case starts("\xff\xfe"), strings.HasPrefix(pattern, "10"):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case starts("\xfe\xff"), strings.HasPrefix(pattern, "01"):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	default:
		return nil
	}
}

// ReadSmall reads a file of at most limit bytes, so that a mistaken path such as
// /dev/urandom is not read for ever. The limit is whole KiB.
func ReadSmall(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	switch {
	case len(data) <= limit:
		return data, err
	case limit%(1<<20) == 0:
		return nil, fmt.Errorf("the file is over the limit of %d MiB", limit>>20)
	default:
		return nil, fmt.Errorf("the file is over the limit of %d KiB", limit>>10)
	}
}
