package config

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// referenceMask hides ${...} from the YAML parser, which would take the braces
// in {goal: ${GOAL}} for a mapping. Variables are read only after parsing, so
// their contents are never YAML.
type referenceMask struct {
	marker string
	hidden []string
}

var (
	maskable     = regexp.MustCompile(`\$\{\w+(:[^{}\n]*)?\}`)
	reference    = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	wellFormed   = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(:-[^{]*)?\}$`)
	errReference = errors.New("write ${NAME} or ${NAME:-default} to read the environment, or $${ for a plain ${")
)

func (m *referenceMask) hide(text string) string {
	m.marker = "z" + strings.ToLower(rand.Text()[:12]) + "_"
	return maskable.ReplaceAllStringFunc(text, func(found string) string {
		m.hidden = append(m.hidden, found)
		return m.marker + strconv.Itoa(len(m.hidden)-1) + m.marker
	})
}

func (m *referenceMask) restore(text string) string {
	parts := strings.Split(text, m.marker)
	for i := 1; i < len(parts); i += 2 {
		if index, err := strconv.Atoi(parts[i]); err == nil {
			parts[i] = m.hidden[index]
		}
	}
	return strings.Join(parts, "")
}

// expand replaces ${NAME} and ${NAME:-default}. As in a shell, the default
// also stands in for an empty variable.
func expand(text string) (string, error) {
	var failure error
	expanded := reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$${" {
			return "${"
		}
		parts := wellFormed.FindStringSubmatch(found)
		if parts == nil {
			failure = errReference
			return ""
		}
		value, set := os.LookupEnv(parts[1])
		if fallback, has := strings.CutPrefix(parts[2], ":-"); has && value == "" {
			return fallback
		}
		if !set {
			failure = fmt.Errorf("the environment variable %s is not set; set it, or write ${%[1]s:-default}", parts[1])
		}
		return value
	})
	return expanded, failure
}
