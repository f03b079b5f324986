package analytics

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/condition"
)

const (
	maxTop   = 100
	maxEdges = 255
	// partsInAll is the unit of a quantile, so that ranks are exact: p99.9 is 999,000.
	partsInAll = 1_000_000
)

// aggregate is a call in a query's select list, with its name understood.
type aggregate struct {
	*condition.Aggregate
	// name is as written, and function is it without a number: p99 is a "p".
	name, function string
	// parts is for "p", and top for "top".
	parts uint64
	top   int
}

var (
	percentilePattern = regexp.MustCompile(`^p(\d{1,3}(?:\.\d{1,4})?)$`)
	topPattern        = regexp.MustCompile(`^top(\d*)$`)
)

func newAggregate(call *condition.Aggregate) (aggregate, error) {
	name := strings.ToLower(call.Name)
	a := aggregate{Aggregate: call, name: name, function: name}
	if err := a.parseName(); err != nil {
		return a, err
	}
	switch {
	case a.Argument == nil && a.function != "count":
		return a, fmt.Errorf("needs a column, as in %s(battery)", name)
	case a.function == "histogram":
		return a, a.checkEdges()
	case a.readsText():
		a.ReadAsText()
	}
	return a, nil
}

// blameCall names an unknown function, and not what is wrong inside its brackets.
func blameCall(err error) error {
	inside, isInside := errors.AsType[*condition.ArgumentError](err)
	if !isInside {
		return err
	}
	call := aggregate{name: strings.ToLower(inside.Call)}
	if unknown := call.parseName(); unknown != nil {
		return fmt.Errorf("has %.40s, which %w", inside.Call, unknown)
	}
	return err
}

func (a *aggregate) readsText() bool { return a.function == "distinct" || a.function == "top" }

func (a *aggregate) parseName() error {
	if match := percentilePattern.FindStringSubmatch(a.name); match != nil {
		percent, _ := strconv.ParseFloat(match[1], 64) // the pattern is a number
		a.function, a.parts = "p", uint64(math.Round(percent*(partsInAll/100)))
		if a.parts > partsInAll {
			return errors.New("is past p100; the 99.9th percentile is p99.9")
		}
		return nil
	}
	if match := topPattern.FindStringSubmatch(a.name); match != nil {
		a.function, a.top = "top", 1
		if match[1] != "" {
			a.top, _ = strconv.Atoi(match[1]) // too long a number is out of range below
		}
		if a.top < 1 || a.top > maxTop {
			return fmt.Errorf("must be from top1 to top%d", maxTop)
		}
		return nil
	}
	switch a.name {
	case "median":
		a.function, a.parts = "p", partsInAll/2
	case "avg":
		a.function = "mean"
	case "count", "sum", "mean", "variance", "stddev", "min", "max", "histogram", "distinct":
	default:
		return errors.New("is no aggregate; use count, sum, mean, variance, stddev, min, max, median, p99 or another percentile, histogram, distinct or top3")
	}
	return nil
}

func (a *aggregate) checkEdges() error {
	if len(a.Edges) == 0 || len(a.Edges) > maxEdges {
		return fmt.Errorf("needs 1 to %d edges after its column, as in histogram(battery 20 50 80)", maxEdges)
	}
	for i, edge := range a.Edges[1:] {
		if edge <= a.Edges[i] {
			return errors.New("needs rising numbers as its edges, as in histogram(battery 20 50 80)")
		}
	}
	return nil
}

// bucketNames gives lt_20, 20_to_50, ge_50 and the like.
func bucketNames(edges []float64) []string {
	text := func(edge float64) string { return strconv.FormatFloat(edge, 'f', -1, 64) }
	names := []string{"lt_" + text(edges[0])}
	for i, edge := range edges[1:] {
		names = append(names, text(edges[i])+"_to_"+text(edge))
	}
	return append(names, "ge_"+text(edges[len(edges)-1]))
}
