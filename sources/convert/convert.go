// Package convert says how records with a user's own column names are read.
package convert

import (
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// Columns says how a record's columns become an update's. The zero value takes
// them by their standard names.
type Columns struct {
	// These name the columns that stand for client_id, round, weight and time.
	ClientID string `json:"client_id,omitempty"`
	Round    string `json:"round,omitempty"`
	Weight   string `json:"weight,omitempty"`
	Time     string `json:"time,omitempty"`
	// Use has patterns of the other columns to keep. Empty keeps them all.
	Use []string `json:"use,omitempty"`
	// DateOrder is "dmy" or "mdy", and Decimal is "point" or "comma". They are
	// needed only for text that does not show which it uses.
	DateOrder string `json:"date_order,omitempty"`
	Decimal   string `json:"decimal,omitempty"`
	// Separator is what stands between the cells of a CSV file: "comma", "semicolon",
	// "tab" or "pipe". It is needed only for a file that does not show it.
	Separator string `json:"separator,omitempty"`
	// RecordTime takes each row's time from its record's timestamp, and not from a column.
	RecordTime bool `json:"record_time,omitempty"`
}

// Check gives a *schemas.SettingError if two roles name one column, or if DateOrder,
// Decimal or Separator is not one of its words.
func (c Columns) Check() error {
	roles := map[string]string{}
	for _, mapped := range [][2]string{{"client_id", c.ClientID}, {"round", c.Round}, {"weight", c.Weight}, {"time", c.Time}} {
		name := strings.ToLower(strings.TrimSpace(mapped[1]))
		if role, taken := roles[name]; taken && name != "" {
			return schemas.BadSetting("source.columns."+mapped[0], "%q is already source.columns.%s", mapped[1], role)
		}
		roles[name] = mapped[0]
	}
	switch {
	case c.RecordTime && c.Time != "":
		return schemas.BadSetting("source.columns.record_time", "cannot be used with source.columns.time; keep one of the two")
	case !slices.Contains([]string{"", "dmy", "mdy"}, c.DateOrder):
		return schemas.BadSetting("source.columns.date_order", "must be dmy or mdy")
	case !slices.Contains([]string{"", "point", "comma"}, c.Decimal):
		return schemas.BadSetting("source.columns.decimal", "must be point or comma")
	case !slices.Contains([]string{"", "comma", "semicolon", "tab", "pipe"}, c.Separator):
		return schemas.BadSetting("source.columns.separator", "must be comma, semicolon, tab or pipe")
	}
	return nil
}

// NewDecoder reads records as a pipeline with these columns does.
func (c Columns) NewDecoder() *schemas.Decoder { return schemas.NewDecoderFor(c.Reading(nil)) }

// Reading gives Streamer's own packages the settings for a rule, which may be nil.
func (c Columns) Reading(rule any) reading.Settings {
	settings := reading.Settings{
		Mapping: reading.Mapping{ClientID: c.ClientID, Round: c.Round, Weight: c.Weight, Time: c.Time, Use: c.Use},
		Decimal: c.Decimal, DateOrder: c.DateOrder, RecordTime: c.RecordTime,
	}
	if queries, ok := rule.(interface {
		Columns() (numbers, texts []string)
	}); ok {
		settings.Numbers, settings.Texts = queries.Columns()
	}
	return settings
}
