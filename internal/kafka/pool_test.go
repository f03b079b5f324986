package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPoolKeepsWhatComesBackUntilItMustMakeAnotherSlice(t *testing.T) {
	p := pool[byte]{limit: 4000}
	lent := map[*byte][]byte{}
	for range 10 {
		slice := p.get(1000)
		lent[&slice[0]] = slice
	}
	for _, slice := range lent {
		p.put(slice)
	}
	for range 10 {
		slice := p.get(1000)
		require.Contains(t, lent, &slice[0])
	}
	for _, slice := range lent {
		p.put(slice)
	}
	p.get(100)
	require.LessOrEqual(t, p.held, p.limit)
}

func TestAPoolFitsItsSlicesToTheRequest(t *testing.T) {
	p := pool[byte]{limit: 1 << 20}
	p.put(make([]byte, 300_000))
	require.Less(t, cap(p.get(100)), 200)
	require.Equal(t, 300_000, cap(p.get(290_000)))
}
