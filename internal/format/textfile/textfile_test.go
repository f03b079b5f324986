package textfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestEveryEncodingAndLineEndReadsTheSame(t *testing.T) {
	for _, saved := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, charmap.Windows1252,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
			data, err := saved.NewEncoder().Bytes([]byte("name: café" + end + end + "cost: 5€"))
			require.NoError(t, err)
			text, err := Decode(data)
			require.NoError(t, err)
			assert.Equal(t, "name: café\n\ncost: 5€", text, "%v %q", saved, end)
		}
	}
}

func TestShortAndBinaryInput(t *testing.T) {
	for data, want := range map[string]string{"": "", "a": "a", "\uFEFF": "", "\xff\xfe": "", "\uFEFF\uFEFFa": "a"} {
		text, err := Decode([]byte(data))
		require.NoError(t, err)
		assert.Equal(t, want, text)
	}
	_, err := Decode([]byte("PK\x03\x04\x00\x00"))
	assert.ErrorIs(t, err, errBinary)
}
