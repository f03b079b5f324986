package glob

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestMatch(t *testing.T) {
	assert.True(t, Match("*.running_*", "layer1/bn.running_var"))
	assert.True(t, Match("metrics/*", "metrics/val/loss"))
	assert.True(t, Match("w[0]?", "w[0]?"))
	assert.False(t, Match("w[0]?", "w0x"))
	assert.False(t, Match("ab*ba", "aba"))
	assert.False(t, Match(strings.Repeat("*a", 100)+"*b", strings.Repeat("a", 100_000)))
}

func TestMatchAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab/*]{0,6}`).Draw(t, "pattern")
		name := rapid.StringMatching(`[ab/]{0,6}`).Draw(t, "name")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(name)
		assert.Equal(t, want, Match(pattern, name))
	})
}
