package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

// What people call the reserved columns, the likeliest first.
var (
	clientNames = strings.Fields("clientid client deviceid device userid user sensorid sensor nodeid node siteid site workerid worker " +
		"participantid participant hostname host machineid machine stationid station cid uid serial id")
	roundNames  = strings.Fields("round roundid roundnum roundnumber serverround flround epoch iteration step")
	weightNames = strings.Fields("weight numexamples nexamples examples numsamples nsamples samples samplecount examplecount n")
	timeNames   = strings.Fields("time timestamp eventtime datetime ts date createdat recordedat unixtime")
)

// guess is how a data file seems to be meant. Any column but client may be nil.
type guess struct {
	*survey
	// path is the file's, and dir is the config's folder.
	path, dir string
	given     userfiles.Columns

	client, round, weight, time *columnSurvey
	// namesClients is false if client is only some column that can stand in.
	namesClients bool
}

func anyColumn(*columnSurvey) bool { return true }

// guessColumns fills in what the user has not given.
func guessColumns(s *survey, path string, given userfiles.Columns) (*guess, error) {
	if s.rows == 0 {
		return nil, fmt.Errorf("%s has no rows to guess from", path)
	}
	g := &guess{survey: s, path: path, given: given}
	g.client = cmp.Or(s.named(anyColumn, given.ClientID), s.named((*columnSurvey).isKey, clientNames...),
		s.first(func(c *columnSurvey) bool { return endsInID(c) && c.isKey() && c.name != "update_id" }))
	g.namesClients = g.client != nil
	isText := func(c *columnSurvey) bool { return c.isText() && c.name != "update_id" }
	g.client = cmp.Or(g.client, s.first(func(c *columnSurvey) bool { return isText(c) && c.filled == s.rows }), s.first(isText))
	if g.client == nil {
		return nil, usagef("no column of %s seems to name the client or device; give it with --client-id", path)
	}
	g.round, g.weight = s.named((*columnSurvey).isNumber, roundNames...), s.named((*columnSurvey).isNumber, weightNames...)
	g.time = cmp.Or(s.named(anyColumn, given.Time), s.findTime())
	return g, nil
}

// findTime prefers a column with times of day to one of dates, and then goes by the name.
func (s *survey) findTime() *columnSurvey {
	isTime := func(c *columnSurvey) bool { return c.isTime() && 2*c.filled > s.rows }
	isTimestamp := func(c *columnSurvey) bool { return isTime(c) && c.timestamps > 0 }
	hasClock := func(c *columnSurvey) bool { return isTime(c) && c.clocked > 0 }
	return cmp.Or(
		s.named(isTimestamp, timeNames...), s.named(hasClock, timeNames...), s.named((*columnSurvey).isNumber, timeNames...),
		s.first(isTimestamp), s.first(hasClock), s.named(isTime, timeNames...), s.first(isTime),
	)
}

// trains reports whether the rows look like updates of a model.
func (g *guess) trains() bool {
	isNamed := func(c *columnSurvey, name string) bool { return c != nil && strings.EqualFold(c.name, name) }
	switch {
	case g.given.Time != "":
		return false
	case g.hasTensors() || isNamed(g.round, "round"):
		return true
	case g.time != nil:
		return false
	default:
		return g.round != nil || (isNamed(g.client, "client_id") && g.weight != nil) || g.first(isOfModel) != nil
	}
}

func (s *survey) hasTensors() bool { return s.first((*columnSurvey).isList) != nil }

func isOfModel(c *columnSurvey) bool {
	return strings.HasPrefix(c.name, "model/") || strings.HasPrefix(c.name, "metrics/")
}

// isRelease tells a model in Arrow from one client's update.
func (s *survey) isRelease() bool {
	return s.rows == 1 && s.named(anyColumn, "client_id") == nil && s.named(anyColumn, "round") != nil &&
		s.first(func(c *columnSurvey) bool { return strings.HasPrefix(c.name, "model/") }) != nil
}

func endsInID(c *columnSurvey) bool {
	name := strings.ToLower(c.name)
	return strings.HasSuffix(name, "_id") || strings.HasSuffix(name, " id") || strings.HasSuffix(c.name, "Id") || strings.HasSuffix(c.name, "ID")
}

// source gives the setting that makes a column serve as the reserved one, if it needs any.
func source(c *columnSurvey, reserved string) string {
	if c == nil || c.name == reserved {
		return ""
	}
	return c.name
}
