package convert

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestCheckNamesTheSettingAtFault(t *testing.T) {
	require.NoError(t, Columns{ClientID: "device", Time: "at", DateOrder: "dmy", Decimal: "comma"}.Check())
	for key, columns := range map[string]Columns{
		"time": {Round: "Day", Time: " day"}, "date_order": {DateOrder: "ymd"}, "decimal": {Decimal: ","}, "separator": {Separator: ";"},
	} {
		var bad *schemas.SettingError
		require.ErrorAs(t, columns.Check(), &bad)
		assert.Equal(t, "source.columns."+key, bad.Key)
	}
}
