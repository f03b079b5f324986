package csvtable

import (
	"strings"
	"testing"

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
