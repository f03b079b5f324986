package config

import (
	"fmt"
	"strings"
)

// referenceText lists every key in Markdown, with a table for each top-level section.
func referenceText() string {
	var plain, nested []*setting
	for _, s := range new(Config).settings() {
		if s.members == nil {
			plain = append(plain, s)
		} else {
			nested = append(nested, s)
		}
	}
	var page strings.Builder
	writeTable(&page, "Top level", "", plain)
	for _, s := range nested {
		writeTable(&page, "`"+s.key+"`", s.doc+"\n\n", s.members)
	}
	return page.String()
}

func writeTable(page *strings.Builder, title, introduction string, members []*setting) {
	fmt.Fprintf(page, "### %s\n\n%s| Key | Type | Default | Meaning |\n|---|---|---|---|\n", title, introduction)
	writeRows(page, "", members)
	page.WriteString("\n")
}

func writeRows(page *strings.Builder, prefix string, members []*setting) {
	for _, s := range members {
		if s.doc != "" {
			fmt.Fprintf(page, "| `%s` | %s | %s | %s |\n", join(prefix, s.key), s.typeText(), s.defaultText(), s.doc)
		}
		writeRows(page, join(prefix, s.pathName()), s.members)
	}
}

func (s *setting) typeText() string {
	if s.choices != nil {
		return "`" + strings.Join(s.choices, "`, `") + "`"
	}
	return s.typeName
}

func (s *setting) defaultText() string {
	switch {
	case s.required:
		return "required"
	case s.fallback != "":
		return "`" + s.fallback + "`"
	}
	return s.implied
}
