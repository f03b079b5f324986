package csvtable

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSurveyFindsTheHeaderUnderATitle(t *testing.T) {
	for _, content := range []string{
		"Training, March\r\n\r\nkey,loss\r\n1,0.5\r\n2,0.25\r\n",
		"Training;\nExported;2026\nKey;loss\n1;0,5\n2;0,25\n",
	} {
		file := strings.NewReader(content)
		table, err := Survey(file, "key")
		require.NoError(t, err)
		assert.False(t, table.Appendable)
		var rows []string
		require.NoError(t, table.EachRow(file, func(_ int64, cells []string) error {
			rows = append(rows, strings.Join(cells, " "))
			return nil
		}))
		assert.Equal(t, []string{"1 0.5", "2 0.25"}, rows)
	}
}

func TestSurveyRefusesAnotherTableThatMentionsTheKey(t *testing.T) {
	for _, content := range []string{"item,price\nkey,5\n", "a,b,c\nkey,x,y\n"} {
		_, err := Survey(strings.NewReader(content), "key")
		assert.ErrorIs(t, err, ErrNoKeyColumn)
	}
}

func FuzzWhatIsWrittenReadsBack(f *testing.F) {
	f.Add("a\r\n", "\r")
	f.Add(" a", `"1,5",`)
	f.Add("sep=;", "\n2,")
	f.Fuzz(func(t *testing.T, name, text string) {
		if !utf8.ValidString(name) || !utf8.ValidString(text) || Fold(name) == "" || name == "key" {
			t.Skip()
		}
		file := bytes.NewReader(AppendRow(AppendHeader(nil, []string{"key", name}), []string{"1", text}))
		table, err := Survey(file, "key")
		require.NoError(t, err)
		require.Equal(t, []string{"key", name}, table.Columns)
		require.True(t, table.Appendable)
		require.Equal(t, 1, table.Rows)
		require.NoError(t, table.EachRow(file, func(_ int64, cells []string) error {
			require.Equal(t, []string{"1", text}, cells)
			return nil
		}))
	})
}
