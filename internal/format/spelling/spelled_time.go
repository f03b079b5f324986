package spelling

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/width"
)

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
		} else if LeadingDigits(word) > 0 {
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
