package plan

import "github.com/fedstreamer/streamer/schemas"

// Limits on the reports of evaluations.
const (
	// MaxReport is the most bytes in a record of them, as stored and once decompressed.
	MaxReport = 64 << 10
	// MaxMetrics is the most in one report.
	MaxMetrics    = 64
	maxMetricName = 256
)

// CheckReport gives a *schemas.Rejection for a row that no evaluation would take.
func CheckReport(report *schemas.Update) error {
	switch names := report.Columns; {
	case report.Round == 0:
		return schemas.Reject(schemas.ReasonSchema, "a report needs round, which is the release that it evaluates")
	case len(names.Variables) > 0:
		return schemas.Reject(schemas.ReasonSchema, "a report has only round, weight and metrics, so %.100q belongs under metrics", names.Variables[0])
	case len(names.Metrics) == 0:
		return schemas.Reject(schemas.ReasonSchema, `a report needs metrics, as in {"round": 5, "weight": 100, "metrics": {"accuracy": 0.9}}`)
	case len(names.Metrics) > MaxMetrics:
		return schemas.Reject(schemas.ReasonTooLarge, "the report has %d metrics, and the limit is %d", len(names.Metrics), MaxMetrics)
	}
	for _, name := range report.Columns.Metrics {
		if len(name) > maxMetricName {
			return schemas.Reject(schemas.ReasonTooLarge, "the name of metric %.100q is longer than %d bytes", name, maxMetricName)
		}
	}
	return nil
}
