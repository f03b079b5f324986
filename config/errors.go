package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/schemas"
)

// Error is a fault, or a warning, in a config file or in an override.
type Error struct {
	// Where is "file:line", or "--set key" for an override.
	Where string `json:"where"`
	// Key is the dotted key at fault, or empty if the YAML itself is.
	Key     string `json:"key"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	if e.Key == "" || e.Where == "--set "+e.Key {
		return e.Where + ": " + e.Message
	}
	return e.Where + ": " + e.Key + ": " + e.Message
}

// origin is where a value was written. Line is 0 for an override.
type origin struct {
	source string
	line   int
}

func (o origin) String() string {
	if o.line == 0 {
		return o.source
	}
	return fmt.Sprintf("%s:%d", o.source, o.line)
}

func (o origin) errorf(key, format string, args ...any) *Error {
	return &Error{Where: o.String(), Key: key, Message: fmt.Sprintf(format, args...)}
}

// Errorf reports a fault at a dotted key such as "release[0].csv.path". If the
// key was left out, the error points at the nearest section that was written.
func (c *Config) Errorf(key, format string, args ...any) *Error {
	for at := key; ; at = at[:max(0, strings.LastIndexAny(at, ".["))] {
		if where, ok := c.origins[at]; ok || at == "" {
			return where.errorf(key, format, args...)
		}
	}
}

// locate gives a file and line to a *schemas.SettingError. Any other error
// gets only the file, and nil stays nil.
func (c *Config) locate(err error) error {
	if err == nil {
		return nil
	}
	bad, ok := errors.AsType[*schemas.SettingError](err)
	if !ok {
		return c.Errorf("", "%v", err)
	}
	return c.Errorf(dottedIndex.ReplaceAllString(bad.Key, "[$1]"), "%s", bad.Problem)
}

var dottedIndex = regexp.MustCompile(`\.(\d+)\b`)

// quote shows a user's text on one short line.
func quote(text string) string {
	if utf8.RuneCountInString(text) > 60 {
		return fmt.Sprintf("%.60q...", text)
	}
	return fmt.Sprintf("%q", text)
}

// oneOf lists choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	if last < 1 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// nearest gives the candidate that word is likely a misspelling of, or "".
func nearest(word string, candidates []string) string {
	if len(word) > 64 {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", len(word)/3+2
	for _, candidate := range candidates {
		distance := spelling.Distance(word, candidate)
		if len(word) >= 3 && (strings.HasPrefix(candidate, word) || strings.HasPrefix(word, candidate+"_")) {
			distance = min(distance, 2)
		}
		if distance < least && distance < len(word) {
			best, least = candidate, distance
		}
	}
	return best
}
