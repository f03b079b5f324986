// Package plural makes words agree with numbers.
package plural

import "fmt"

// Count writes a number and a noun whose plural adds an s.
func Count[T int | int64](n T, noun string) string { return Either(n, noun, noun+"s") }

// Either writes a number and whichever words agree with it.
func Either[T int | int64](n T, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// Range writes "round 1" or "rounds 1 to 3".
func Range(first, last int64, noun string) string {
	if first == last {
		return fmt.Sprint(noun, " ", first)
	}
	return fmt.Sprintf("%ss %d to %d", noun, first, last)
}
