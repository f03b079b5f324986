// Package text makes what a client sent fit for messages, logs and files.
package text

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Clip cuts a text to a limit in bytes, at a whole character, and marks the cut.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// Escape spells the bytes that are not UTF-8 as \xNN.
func Escape(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			valid = fmt.Appendf(valid, `\x%02x`, text[0])
		} else {
			valid = append(valid, text[:size]...)
		}
		text = text[size:]
	}
	return string(valid)
}
