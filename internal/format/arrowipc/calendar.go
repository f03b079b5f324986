package arrowipc

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// Period is the name of pandas' extension type for a count of periods since 1970.
const Period = "pandas.period"

// frequencyOf drops a multiple, as in 15min, since that does not change what is counted.
func frequencyOf(metadata string) string {
	var period struct{ Freq string }
	_ = json.Unmarshal([]byte(metadata), &period) // no frequency is an unknown one
	return strings.TrimLeft(period.Freq, "0123456789")
}

var (
	periodMonths  = map[string]int{"Y-DEC": 12, "A-DEC": 12, "Q-DEC": 3, "M": 1}
	periodSeconds = map[string]int64{"h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}
	periodDigits  = map[string]int32{"ms": 3, "L": 3, "us": 6, "U": 6, "ns": 9, "N": 9}
)

// periodStart gives a value of kind Other for a frequency such as business days or fiscal years.
func periodStart(count int64, frequency string) cell.Value {
	// No calendar goes that far, and the products below would overflow.
	const farthest = 1 << 40
	switch {
	case periodDigits[frequency] > 0:
		return cell.OfTicks(cell.Time, count, periodDigits[frequency])
	case count > farthest || count < -farthest:
	case periodSeconds[frequency] > 0:
		return cell.OfTicks(cell.Time, count*periodSeconds[frequency], 0)
	case count != int64(int32(count)):
	case frequency == "D":
		return cell.OfDate(count)
	case frequency == "W-SUN":
		// Week 1 starts on Monday, 29 December 1969.
		return cell.OfDate(7*count - 10)
	case periodMonths[frequency] > 0:
		return cell.OfDate(time.Unix(0, 0).UTC().AddDate(0, int(count)*periodMonths[frequency], 0).Unix() / 86400)
	}
	return cell.OfBytes(cell.Other, []byte("period"))
}

// intervalLength counts 365.25 days in a year and 30 in a further month, as SQL's epoch does.
func intervalLength(value []byte) cell.Value {
	word := func(n int) int64 { return Number{Int, 4}.Int(value, n) }
	var months, days, nanoseconds int64
	switch len(value) {
	case 4:
		months = word(0)
	case 8:
		days, nanoseconds = word(0), word(1)*1e6
	default:
		months, days, nanoseconds = word(0), word(1), int64(le.Uint64(value[8:]))
	}
	milliseconds := months/12*(365.25*86400e3) + (months%12*30+days)*86400e3 + nanoseconds/1e6
	// Nanoseconds hold under 300 years.
	if max(milliseconds, -milliseconds) >= 9e12 {
		return cell.OfTicks(cell.Duration, milliseconds, 3)
	}
	return cell.OfTicks(cell.Duration, milliseconds*1e6+nanoseconds%1e6, 9)
}
