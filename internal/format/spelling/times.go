package spelling

import (
	"errors"
	"math"
	"time"
)

// The errors of ReadTime. They read well after a cell or its column's name.
var (
	ErrNoTime     = errors.New("is no date or time")
	ErrDateOrder  = errors.New("may have the day or the month first; set source.columns.date_order to dmy or mdy")
	ErrOtherOrder = errors.New("does not have its day and month in the order that other rows or source.columns.date_order give")
)

// ReadTime reads a date or time, which is in UTC if it names no zone. Order is "dmy",
// "mdy" or empty. Shows is the order that the text has by itself, if it has one.
func ReadTime(text, order string) (t time.Time, shows string, err error) {
	if t, ok := ReadISO(text); ok {
		return t, "", nil
	}
	if t, ok := ReadCompact(text); ok {
		return t, "", nil
	}
	s, ok := splitTime(text)
	if !ok {
		return t, "", ErrNoTime
	}
	if t, ok := s.withoutOrder(); ok {
		return t, "", nil
	}
	if len(s.numbers) != 3 || len(s.numbers[0]) > 2 || s.month != 0 {
		return t, "", ErrNoTime
	}
	dayFirst, dmy := s.on(s.numbers[2], s.numbers[1], s.numbers[0])
	monthFirst, mdy := s.on(s.numbers[2], s.numbers[0], s.numbers[1])
	switch {
	case !dmy && !mdy:
		return t, "", ErrNoTime
	case dayFirst.Equal(monthFirst):
		return dayFirst, "", nil
	case !mdy || (dmy && s.dotted):
		shows = "dmy"
	case !dmy:
		shows = "mdy"
	}
	if order == "" {
		order = shows
	}
	switch {
	case order == "":
		return t, "", ErrDateOrder
	case order == "dmy" && dmy:
		return dayFirst, shows, nil
	case order == "mdy" && mdy:
		return monthFirst, shows, nil
	default:
		return t, shows, ErrOtherOrder
	}
}

// StartsISO is a quick test that every text of ReadISO passes.
func StartsISO[T string | []byte](text T) bool {
	return len(text) >= len(time.DateOnly) && text[4] == '-' && text[7] == '-'
}

var (
	// isoClocks and isoZones make the layouts of ReadISO. Go takes a fraction after any seconds.
	isoClocks  = []string{"15:04:05", "15:04"}
	isoZones   = []string{"Z07:00", "", "Z07", "Z0700", " UTC"}
	isoLayouts = map[byte][]string{'T': layoutsAfter("2006-01-02T"), ' ': layoutsAfter("2006-01-02 ")}
)

func layoutsAfter(date string) (layouts []string) {
	for _, clock := range isoClocks {
		for _, zone := range isoZones {
			layouts = append(layouts, date+clock+zone)
		}
	}
	return layouts
}

// ReadISO reads a date or time as programs write it, after ISO 8601.
func ReadISO(text string) (time.Time, bool) {
	const dateLength = len(time.DateOnly)
	if !StartsISO(text) || len(text) > 40 {
		return time.Time{}, false
	}
	if len(text) == dateLength {
		return parseAny(text, time.DateOnly)
	}
	layouts := isoLayouts[text[dateLength]]
	if layouts != nil && !hasZone(text[dateLength:]) {
		// A layout that fails costs several times one that fits.
		layouts = layouts[1:]
	}
	return parseAny(text, layouts...)
}

func hasZone(clock string) bool {
	for i := range len(clock) {
		if c := clock[i]; c == 'Z' || c == '+' || c == '-' {
			return true
		}
	}
	return false
}

// ReadCompact reads 20260314 and the like. As Unix times these would be in 1970, or after 2500.
func ReadCompact(text string) (time.Time, bool) {
	digits := LeadingDigits(text)
	if (digits != 8 && digits != 14) || (text[:2] != "19" && text[:2] != "20") {
		return time.Time{}, false
	}
	return parseAny(text, "20060102", "20060102150405", "20060102T150405Z0700", "20060102T150405", "20060102 150405")
}

func parseAny(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}

// A spreadsheet counts days from 1899. As Unix times, the days of 2000 to 2049
// would all fall within five hours of 1 January 1970.
const (
	dayOf1970 = 25569
	dayOf2000 = 36526
	dayOf2050 = 54789
)

// IsSpreadsheetDay recognises a spreadsheet's days of the years 2000 to 2049.
func IsSpreadsheetDay(x float64) bool { return x >= dayOf2000 && x < dayOf2050 }

// SpreadsheetTime reads a count of days, unless it is far from any such.
func SpreadsheetTime(days float64) (time.Time, bool) {
	return time.UnixMilli(int64(math.Round((days - dayOf1970) * 86400e3))).UTC(), days > 0 && days < 2*dayOf2050
}
