package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/sources"
)

var (
	anyText = valueType[string]{name: "text", parse: func(text string) (string, error) { return text, nil }}
	pattern = valueType[string]{name: "pattern", parse: anyText.parse}

	boolean = valueType[bool]{name: "true or false", parse: func(text string) (bool, error) {
		switch strings.ToLower(strings.TrimSpace(text)) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, errors.New("is neither true nor false")
	}}

	number   = valueType[float64]{name: "number", parse: parseNumber}
	duration = valueType[time.Duration]{name: "duration", parse: parseDuration}.only(func(value time.Duration) bool { return value >= 0 }, "must not be negative")
	byteSize = valueType[int64]{name: "size", parse: parseSize}

	positive = number.only(func(value float64) bool { return value > 0 }, "must be above 0")

	topicName = valueType[string]{name: "topic", parse: func(text string) (string, error) {
		return text, errors.Unwrap(kafka.CheckTopicName(text))
	}}

	// A pipeline's name starts its topics' names and is a folder's name.
	pipelineName = anyText.only(legalName.MatchString, "must start with a letter or digit and hold at most 200 of a-z, A-Z, 0-9, '.', '_' and '-'")

	partitionCount = integer[int](1).only(func(count int) bool { return count <= 10_000 }, "must be at most 10000")

	brokerList    = valueType[string]{name: "host:port", parse: func(text string) (string, error) { _, err := kafka.ParseBrokers(text); return text, err }}
	listenAddress = valueType[string]{name: "host:port", parse: func(text string) (string, error) { return text, broker.CheckListen(text) }}

	startPoint = valueType[sources.Start]{name: "text", parse: sources.ParseStart}

	countOrDuration = valueType[period]{name: "count or duration", parse: func(text string) (period, error) {
		if count, err := integer[int](1).parse(text); err == nil {
			return period{Count: count}, nil
		}
		if every, err := parseDuration(text); err == nil && every > 0 {
			return period{Duration: every}, nil
		}
		return period{}, errors.New("is neither a count from 1, such as 10, nor a duration, such as 30s")
	}}
)

var (
	legalName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,199}$`)
	decimal   = regexp.MustCompile(`^[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	sizeText  = regexp.MustCompile(`^([\d._]+) *(?:([kmgt])(i?)b?|b)$`)
)

func parseNumber(text string) (float64, error) {
	text = strings.TrimSpace(text)
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !decimal.MatchString(text) {
		return 0, errors.New("is not a number such as 0.1 or 1e-3")
	}
	return value, nil
}

// integer reads whole numbers from least up to 2^53, in any decimal spelling.
func integer[T int | int64](least T) valueType[T] {
	return valueType[T]{name: "integer", parse: func(text string) (T, error) {
		value, err := parseNumber(text)
		switch {
		case err != nil || value != math.Trunc(value):
			return 0, errors.New("is not a whole number such as 10")
		case thousands.MatchString(text):
			return 0, errors.New("is ambiguous; write a whole number with no dot")
		case value < float64(least):
			return 0, fmt.Errorf("must be at least %d", least)
		case value >= 1<<53:
			return 0, errors.New("is too large")
		}
		return T(value), nil
	}}
}

// thousands matches 1.000, which is one or a thousand depending on the writer.
var thousands = regexp.MustCompile(`^\d{1,3}\.000$`)

var daysText = regexp.MustCompile(`^(?:(\d{1,4})w)?(?:(\d{1,5})d)?(.*)$`)

// parseDuration also takes whole weeks and days in front.
func parseDuration(text string) (time.Duration, error) {
	parts := daysText.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), "")))
	weeks, _ := strconv.Atoi(parts[1])
	days, _ := strconv.Atoi(parts[2])
	spelled := parts[3]
	if parts[1]+parts[2] != "" {
		spelled = fmt.Sprintf("%dh%s", 24*(7*weeks+days), spelled)
	}
	value, err := time.ParseDuration(spelled)
	if err != nil {
		return 0, errors.New("is not a duration with a unit, such as 500ms, 60s, 5m, 1h30m, 1d or 1w")
	}
	return value, nil
}

func parseSize(text string) (int64, error) {
	failure := errors.New("is not a size with a unit, such as 512MB or 2GiB")
	parts := sizeText.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, failure
	}
	size, err := parseNumber(parts[1])
	if parts[2] != "" {
		base := 1000.0
		if parts[3] == "i" {
			base = 1024
		}
		size *= math.Pow(base, float64(1+strings.Index("kmgt", parts[2])))
	}
	if err != nil || size < 1 || size >= 1<<53 {
		return 0, failure
	}
	return int64(math.Round(size)), nil
}

// choice reads one of some words, in any letter case.
func choice(choices ...string) valueType[string] {
	return valueType[string]{name: "word", choices: choices, parse: func(text string) (string, error) {
		word := strings.ToLower(strings.TrimSpace(text))
		if slices.Contains(choices, word) {
			return word, nil
		}
		if guess := nearest(word, choices); guess != "" {
			return "", fmt.Errorf("is not %s; did you mean %s?", oneOf(choices), guess)
		}
		return "", fmt.Errorf("is not %s", oneOf(choices))
	}}
}

// enum reads one of some words into a type that knows them.
func enum[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](choices ...string) valueType[T] {
	words := choice(choices...)
	return valueType[T]{name: words.name, choices: choices, parse: func(text string) (value T, err error) {
		if text, err = words.parse(text); err == nil {
			err = P(&value).UnmarshalText([]byte(text))
		}
		return value, err
	}}
}

// pathFrom reads paths, and makes them absolute from a folder.
func pathFrom(dir string) valueType[string] {
	return valueType[string]{name: "path", parse: func(text string) (string, error) {
		if strings.ContainsFunc(text, unicode.IsControl) {
			return "", errors.New("holds a control character; inside double quotes a backslash starts an escape")
		}
		if rest, ok := strings.CutPrefix(text, "~/"); ok {
			home, err := os.UserHomeDir()
			if err != nil {
				return "", fmt.Errorf("starts with ~, but %w", err)
			}
			return filepath.Join(home, rest), nil
		}
		if filepath.IsAbs(text) {
			return filepath.Clean(text), nil
		}
		return filepath.Join(dir, text), nil
	}}
}

// serverAddress reads where a server listens. Its error shows the examples.
func serverAddress(examples string) valueType[string] {
	return valueType[string]{name: "host:port", parse: anyText.parse}.only(isHostPort, "is not an address such as "+examples)
}

func isHostPort(text string) bool {
	_, port, err := net.SplitHostPort(text)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return err == nil && portErr == nil
}
