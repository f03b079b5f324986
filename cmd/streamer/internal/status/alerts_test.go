package status

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	selector = regexp.MustCompile(`(?:^|[^:\w])(streamer_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(?:=~|!~|=)"([^"]*)"`)
)

// seriesIn gives each series that a text names, as its metric and those labels that Streamer sets.
func seriesIn(text string) (series []string, reasons []string) {
	for _, found := range selector.FindAllStringSubmatch(text, -1) {
		parts := []string{found[1]}
		for _, label := range matcher.FindAllStringSubmatch(found[2], -1) {
			if label[1] != "job" && label[1] != "instance" {
				parts = append(parts, label[1])
			}
			if label[1] == "reason" {
				reasons = append(reasons, strings.Split(label[2], "|")...)
			}
		}
		slices.Sort(parts[1:])
		series = append(series, strings.Join(parts, " "))
	}
	return series, reasons
}

func readExample(t *testing.T, name string) string {
	text, err := os.ReadFile("../../../../examples/" + name)
	require.NoError(t, err)
	return string(text)
}

// promtool tests the alerts on series that are written by hand, so those must be the real ones.
func TestAlertsAndTheirTestsNameRealSeries(t *testing.T) {
	renewing := privateSettings()
	renewing.Privacy.Period = 24 * time.Hour
	windows := serveWindows(t, renewing)
	windows.send(0, crowd(2, "eu")...)
	windows.wait(2 * time.Hour)
	directed, _ := serve(t, Options{}, gated())
	var scraped string
	for _, server := range []*Server{windows.Server, directed} {
		_, text := call(t, server, http.MethodGet, "metrics")
		scraped += text
	}
	exported, exportedReasons := seriesIn(scraped)

	tests := readExample(t, "alerts_test.yml")
	tested, reasons := seriesIn(tests)
	assert.Subset(t, exported, tested)
	assert.Subset(t, exportedReasons, reasons)

	rules := readExample(t, "alerts.yml")
	used, reasons := seriesIn(rules)
	require.NotEmpty(t, used)
	assert.Subset(t, exportedReasons, reasons)
	for _, series := range used {
		name, _, _ := strings.Cut(series, " ")
		assert.Contains(t, tests, "'"+name+"{", "no test has this series")
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		assert.Contains(t, tests, `alertname="`+alert[1]+`"`, "no test makes it fire")
	}
}
