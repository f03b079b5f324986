package firstreading

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/width"
)

// dateReader reads the time column.
type dateReader struct {
	// order is "dmy", "mdy" or not yet known.
	order string
}

// learn takes the order from a date that can be read only one way.
func (d *dateReader) learn(text string) {
	if d.order == "" {
		_, _ = d.read(text)
	}
}

// read gives a time, a Unix time or a null, or else the text, which harms its
// row alone. It fails if the day cannot be told from the month.
func (d *dateReader) read(text string) (value, error) {
	if text = strings.TrimSpace(text); isMissing(text) {
		return value{}, nil
	}
	if t, ok := readStandardTime(text); ok {
		return timeValue(t), nil
	}
	if number, ok := readNumeral(text); ok {
		return number.value, nil
	}
	s, ok := splitTime(text)
	if !ok {
		return textValue(text), nil
	}
	if t, ok := s.withoutOrder(); ok {
		return timeValue(t), nil
	}
	if len(s.numbers) != 3 || len(s.numbers[0]) > 2 || s.month != 0 {
		return textValue(text), nil
	}
	dayFirst, dmy := s.on(s.numbers[2], s.numbers[1], s.numbers[0])
	monthFirst, mdy := s.on(s.numbers[2], s.numbers[0], s.numbers[1])
	switch {
	case !dmy && !mdy:
		return textValue(text), nil
	case dayFirst.Equal(monthFirst):
		return timeValue(dayFirst), nil
	case d.order != "":
	case !mdy || (dmy && s.dotted):
		d.order = "dmy"
	case !dmy:
		d.order = "mdy"
	default:
		return value{}, fmt.Errorf("%q may have the day or the month first; set source.columns.date_order to dmy or mdy", text)
	}
	if d.order == "dmy" && dmy {
		return timeValue(dayFirst), nil
	} else if d.order == "mdy" && mdy {
		return timeValue(monthFirst), nil
	}
	return value{}, fmt.Errorf("%q is not in the order %s, which other rows or source.columns.date_order give; write every date one way", text, d.order)
}

var (
	layoutsWithT   = []string{time.RFC3339, "2006-01-02T15:04:05"}
	layoutsWithout = []string{time.DateTime, time.DateOnly, "2006-01-02 15:04:05Z07:00"}
)

var compactLayouts = []string{"20060102", "20060102150405", "20060102T150405Z0700", "20060102T150405", "20060102 150405"}

func readStandardTime(text string) (time.Time, bool) {
	var layouts []string
	if digits := leadingDigits(text); digits == 4 && strings.Contains(text, "T") {
		layouts = layoutsWithT
	} else if digits == 4 {
		layouts = layoutsWithout
	} else if digits >= 8 && (text[:2] == "19" || text[:2] == "20") {
		// As Unix times these would be in 1970, or after 2500.
		layouts = compactLayouts
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// spelledTime is a time whose date is not yet in order.
type spelledTime struct {
	numbers []string
	month   int
	dotted  bool
	// clock is the time from midnight UTC.
	clock time.Duration
}

var (
	clockPattern = regexp.MustCompile(`(\d{1,2})(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\b\.?)?|\s*([ap])\.?m\b\.?)` +
		`\s*(?:(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?\b(?:\s*\(.*\)|\s+[a-z]{3,5}$)?)?`)
	dateWord = regexp.MustCompile(`\d+|\pL+`)
	// Zones whose short names mean one thing, in hours east.
	zones   = map[string]int{"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
	fillers = map[string]bool{"t": true, "st": true, "nd": true, "rd": true, "th": true, "of": true, "at": true, "年": true, "月": true, "日": true}
)

func splitTime(text string) (s spelledTime, ok bool) {
	if len(text) > 100 {
		return s, false
	}
	text = typography.Replace(strings.ToLower(width.Fold.String(text)))
	hasOffset := false
	if match := clockPattern.FindStringSubmatch(text); match != nil {
		if s.clock, ok = readClock(match); !ok {
			return s, false
		}
		text, hasOffset = strings.Replace(text, match[0], " ", 1), match[7] != ""
	}
	s.dotted = strings.Count(text, ".") >= 2
	for _, word := range dateWord.FindAllString(text, -1) {
		if hours, isZone := zones[word]; isZone && !hasOffset {
			s.clock -= time.Duration(hours) * time.Hour
		} else if leadingDigits(word) > 0 {
			s.numbers = append(s.numbers, word)
		} else if month := placeOf(word, "january february march april may june july august september october november december"); month > 0 {
			s.month = month
		} else if !isZone && !fillers[word] && placeOf(word, "monday tuesday wednesday thursday friday saturday sunday") == 0 {
			return s, false
		}
	}
	return s, true
}

// placeOf counts from 1 to the name that a word is, or is short for.
func placeOf(word, names string) int {
	for i, name := range strings.Fields(names) {
		if len(word) >= 3 && strings.HasPrefix(name, word) {
			return i + 1
		}
	}
	return 0
}

func readClock(match []string) (clock time.Duration, ok bool) {
	part := func(i int) time.Duration {
		n, _ := strconv.Atoi(match[i])
		return time.Duration(n)
	}
	hour := part(1)
	if half := match[5] + match[6]; half != "" {
		if hour > 12 {
			return 0, false
		}
		hour %= 12
		if half == "p" {
			hour += 12
		}
	}
	nanoseconds, _ := strconv.Atoi((match[4] + "000000000")[:9])
	clock = hour*time.Hour + part(2)*time.Minute + part(3)*time.Second + time.Duration(nanoseconds)
	offset := part(8)*time.Hour + part(9)*time.Minute
	if match[7] == "-" {
		offset = -offset
	}
	return clock - offset, clock <= 24*time.Hour && part(2) < 60 && part(3) <= 60 && part(8) <= 14
}

// withoutOrder reads a date that names its month or starts with its year.
func (s spelledTime) withoutOrder() (time.Time, bool) {
	n := s.numbers
	switch {
	case s.month == 0 && len(n) == 3 && len(n[0]) == 4:
		return s.on(n[0], n[1], n[2])
	case s.month == 0 || len(n) != 2:
		return time.Time{}, false
	case len(n[0]) == 4:
		return s.on(n[0], strconv.Itoa(s.month), n[1])
	default:
		return s.on(n[1], strconv.Itoa(s.month), n[0])
	}
}

func (s spelledTime) on(year, month, day string) (time.Time, bool) {
	layout := "2006-1-2"
	if len(year) == 2 {
		layout = "06-1-2"
	}
	date, err := time.Parse(layout, year+"-"+month+"-"+day)
	if err != nil {
		return time.Time{}, false
	}
	return date.Add(s.clock), true
}
