package config

import (
	"slices"
	"strings"
)

// readsFiles reports whether updates come from files, and not from topics.
func (c *Config) readsFiles() bool { return c.paths != nil }

// needsBroker reports whether the source or any release is a topic.
func (c *Config) needsBroker() bool {
	return !c.readsFiles() || slices.ContainsFunc(c.releases, func(r releaseItem) bool { return r.Topic != nil })
}

func (c *Config) filesSettings() []*setting {
	path, columns := pathFrom(c.dir), &c.columns
	pathOrStdin := valueType[string]{name: path.name, parse: func(text string) (string, error) {
		if text == "-" {
			return text, nil
		}
		return path.parse(text)
	}}
	return []*setting{
		section("files", "",
			scalars("paths", &c.paths, pathOrStdin, "Files to read in place of topics, in order: paths, globs, or `-` for standard input. See [a source of files](file-source.md)."),
		),
		section("columns", "Your own names for the columns, in files and on topics. They cannot change once a round is committed.",
			scalar("client_id", &columns.ClientID, anyText, "The column that names the client.").implying("`client_id`"),
			scalar("round", &columns.Round, anyText, "The column of the round that an update is for.").implying("`round`"),
			scalar("weight", &columns.Weight, anyText, "The column of an update's weight.").implying("`weight`"),
			scalar("time", &columns.Time, anyText, "The column of a row's time.").implying("`time`"),
			scalars("use", &columns.Use, anyText, "The other columns to keep.").implying("all"),
			scalar("date_order", &columns.DateOrder, choice("dmy", "mdy"), "How to read a date such as 03/04/2026.").implying("as the dates show"),
			scalar("decimal", &columns.Decimal, choice("point", "comma"), "The decimal mark, for a number such as 1,234.").implying("as the numbers show"),
		),
	}
}

func (c *Config) completeFiles() error {
	if err := c.checkColumns(); err != nil {
		return err
	}
	if c.written("source.files") && len(c.paths) == 0 {
		return c.Errorf("source.files.paths", "needs at least one path or glob, such as updates/*.csv, or - for standard input")
	}
	if !c.readsFiles() {
		return nil
	}
	for _, key := range []string{"source.kafka.topic", "source.kafka.topics"} {
		if c.written(key) {
			return c.Errorf(key, "cannot be used with source.files; a pipeline reads topics or files, and `streamer produce` puts files on a topic")
		}
	}
	if c.executor.Distributed {
		return c.Errorf("executor.distributed", "cannot be used with source.files, since workers share topics; `streamer produce` puts files on a topic")
	}
	return nil
}

func (c *Config) checkColumns() error {
	columns, roles := c.columns, map[string]string{}
	for _, mapped := range [][2]string{{"client_id", columns.ClientID}, {"round", columns.Round}, {"weight", columns.Weight}, {"time", columns.Time}} {
		name := strings.ToLower(strings.TrimSpace(mapped[1]))
		if role, taken := roles[name]; taken && name != "" {
			return c.Errorf("source.columns."+mapped[0], "%s is already source.columns.%s", quote(mapped[1]), role)
		}
		roles[name] = mapped[0]
	}
	if columns.Use != nil && len(columns.Use) == 0 {
		return c.Errorf("source.columns.use", "is empty; list a column, or leave the key out to keep all")
	}
	return nil
}
