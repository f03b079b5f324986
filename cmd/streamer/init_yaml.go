package main

import (
	"regexp"
	"strconv"
	"strings"
)

var plainYAML = regexp.MustCompile(`^[\pL_/][\pL\pN_./()-]*$`)

// yamlText also keeps "${" from naming an environment variable.
func yamlText(text string) string {
	if plainYAML.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}

func yamlList(texts []string) string {
	items := make([]string, len(texts))
	for i, text := range texts {
		items[i] = yamlText(text)
	}
	return "[" + strings.Join(items, ", ") + "]"
}
