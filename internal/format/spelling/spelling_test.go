package spelling

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNumerals(t *testing.T) {
	for text, want := range map[string]float64{
		"1234.5": 1234.5, "1,234.5": 1234.5, "1.234,5": 1234.5, "1 234,5": 1234.5, "1'234.5": 1234.5, "12,34,567": 1234567,
		"\u22122": -2, "(2)": -2, "2-": -2, "0,5": 0.5, "1e3": 1000, "1.234": 1.234,
	} {
		n, ok := ReadNumeral(text)
		require.True(t, ok, text)
		n, settled := n.With(0)
		assert.True(t, settled, text)
		assert.Equal(t, want, n.Value, text)
	}
	for _, text := range []string{"", "007", "0x10", "1_000", "12 kg", "1,2,3", "-"} {
		_, ok := ReadNumeral(text)
		assert.False(t, ok, text)
	}
	n, _ := ReadNumeral("1,234")
	_, settled := n.With(0)
	assert.False(t, settled)
	for mark, want := range map[Marks]float64{Point: 1234, Comma: 1.234} {
		got, _ := n.With(mark)
		assert.Equal(t, want, got.Value)
	}
}

func TestTimes(t *testing.T) {
	for _, text := range []string{
		"2026-03-14T09:58:00Z", "2026-03-14 09:58:00", "2026-03-14T09:58", "2026-03-14 10:58:00+01", "2026-03-14T11:58:00.000+0200",
		"2026-03-14 09:58:00 UTC", "2026/3/14 9:58", "14.03.2026 09:58", "3/14/26 9:58 AM", "20260314095800", "Sat, 14 Mar 2026 09:58:00 GMT",
	} {
		got, _, err := ReadTime(text, "")
		require.NoError(t, err, text)
		assert.Equal(t, time.Date(2026, 3, 14, 9, 58, 0, 0, time.UTC), got, text)
	}
	for text, want := range map[string]error{"03/04/2026": ErrDateOrder, "2026-02-31": ErrNoTime, "soon": ErrNoTime} {
		_, _, err := ReadTime(text, "")
		assert.ErrorIs(t, err, want, text)
	}
	_, shows, err := ReadTime("04/25/2026", "dmy")
	assert.ErrorIs(t, err, ErrOtherOrder)
	assert.Equal(t, "mdy", shows)
}

func FuzzSpelling(f *testing.F) {
	for _, seed := range []string{"(1.234,5)", "1,234", "3/14/26 9:58 AM pst", "2026-03-14 09:58:00+01"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _, _ = ReadTime(text, "")
		if n, ok := ReadNumeral(text); ok {
			n, _ = n.With(Comma)
			_, isPlain := PlainNumber(n.Plain)
			assert.True(t, isPlain)
		}
	})
}

func TestAShortNumberHasTheBitsOfStrconv(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		text := make([]byte, random.IntN(19))
		for i := range text {
			text[i] = "0123456789012345678901234567899."[random.IntN(32)]
		}
		want, err := strconv.ParseFloat(string(text), 64)
		if x, isNumber := PlainNumber(string(text)); x != want || isNumber != (err == nil) {
			t.Fatalf("%s is %v and not %v", text, x, want)
		}
	}
}
