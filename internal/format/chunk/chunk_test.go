package chunk

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHeadersHaveTheDocumentedForm(t *testing.T) {
	info := Info{ID: "a", Index: 3, Count: 17, CRC: 0xabc}
	require.Equal(t, []Header{
		{Key: []byte("streamer-id"), Value: []byte("a")},
		{Key: []byte("streamer-chunk"), Value: []byte("3/17")},
		{Key: []byte("streamer-crc32c"), Value: []byte("00000abc")},
	}, info.Headers())
	found, isChunk, err := Find(info.Headers())
	require.NoError(t, err)
	require.True(t, isChunk)
	require.Equal(t, info, found)
}

func TestChecksumIsCRC32C(t *testing.T) {
	require.Equal(t, uint32(0xe3069283), Checksum([]byte("123456789")))
}

func TestAnIDAloneMakesNoChunk(t *testing.T) {
	_, isChunk, err := Find([]Header{{Key: []byte(HeaderID), Value: []byte("a")}})
	require.NoError(t, err)
	require.False(t, isChunk)
}

func TestBadHeadersAreNamed(t *testing.T) {
	for _, c := range [][4]string{
		{"", "1/2", "00000000", HeaderID},
		{strings.Repeat("x", maxIDBytes+1), "1/2", "00000000", HeaderID},
		{"a", "0/2", "00000000", HeaderChunk},
		{"a", "3/2", "00000000", HeaderChunk},
		{"a", "-1/2", "00000000", HeaderChunk},
		{"a", "1", "00000000", HeaderChunk},
		{"a", "1/2/3", "00000000", HeaderChunk},
		{"a", "1/65537", "00000000", "limit is 65536"},
		{"a", "1/2", "abc", HeaderCRC},
		{"a", "1/2", "0x000000", HeaderCRC},
		{"a", "1/2", "", HeaderCRC},
	} {
		_, err := Parse([]byte(c[0]), []byte(c[1]), []byte(c[2]))
		require.ErrorContains(t, err, c[3], "%.20q", c)
	}
}
