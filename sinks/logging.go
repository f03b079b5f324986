package sinks

import (
	"cmp"
	"context"
	"log/slog"
	"math"

	"github.com/fedstreamer/streamer/schemas"
)

// LoggingOptions configures a Logging sink. The zero value works.
type LoggingOptions struct {
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// KeepLarge accepts the leaves that are logged however large they are.
	// Others are left out above 1,024 elements, with one warning.
	KeepLarge func(path string) bool
}

// Logging writes each release as one INFO record, "Releasing", with the leaves
// in the group "value" and then the key, unless that is nil. A release that holds
// tables gives one for each of their rows.
type Logging struct {
	logger *slog.Logger
	leaves smallLeaves
}

// NewLogging makes a Logging sink.
func NewLogging(options LoggingOptions) *Logging {
	logger := cmp.Or(options.Logger, slog.Default())
	return &Logging{logger, smallLeaves{sink: "log", keepLarge: options.KeepLarge, logger: logger}}
}

// Release takes any key.
func (l *Logging) Release(ctx context.Context, value, key any) error {
	table, found, err := tablesOf(value)
	if err != nil {
		return err
	}
	if !found {
		leaves, err := l.leaves.of(ctx, value)
		if err == nil {
			l.log(ctx, leaves, key)
		}
		return err
	}
	for row := range table.Rows() {
		var cells schemas.Struct
		for _, column := range table.Columns {
			if cell := column.Values[row]; cell != nil {
				cells = append(cells, schemas.Field{Name: column.Name, Value: cell})
			}
		}
		l.log(ctx, cells, key)
	}
	return nil
}

func (l *Logging) log(ctx context.Context, leaves schemas.Struct, key any) {
	members := make([]slog.Attr, len(leaves))
	for i, leaf := range leaves {
		members[i] = slog.Any(leaf.Name, loggable(leaf.Value))
	}
	attrs := []slog.Attr{slog.GroupAttrs("value", members...)}
	if len(members) == 1 && members[0].Key == "" {
		attrs[0].Value = members[0].Value
	}
	if key != nil {
		attrs = append(attrs, slog.Any("key", key))
	}
	l.logger.LogAttrs(ctx, slog.LevelInfo, "Releasing", attrs...)
}

// loggable keeps finite scalars as numbers, for JSON logs.
func loggable(leaf any) any {
	if t, ok := asTensor(leaf); ok && len(t.Shape) == 0 {
		switch x := t.Float(0); {
		case t.DType.IsUnsigned():
			return uint64(t.Int(0))
		case !t.DType.IsFloat():
			return t.Int(0)
		case !math.IsNaN(x) && !math.IsInf(x, 0):
			return shortestFloat(t, 0)
		}
	}
	switch leaf.(type) {
	case nil, bool:
		return leaf
	}
	text, _ := leafText(leaf)
	return text
}
