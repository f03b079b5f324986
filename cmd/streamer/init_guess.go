package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

// What people call the reserved columns, folded, and the likeliest first.
var (
	clientNames = strings.Fields("clientid client deviceid device userid user sensorid sensor nodeid node siteid site workerid worker " +
		"participantid participant hostname host machineid machine stationid station cid uid serial id")
	roundNames  = strings.Fields("round roundid roundnum roundnumber serverround flround epoch iteration step")
	weightNames = strings.Fields("weight numexamples nexamples examples numsamples nsamples samples samplecount examplecount n")
	timeNames   = strings.Fields("time timestamp eventtime datetime ts date createdat recordedat unixtime")
)

// guess is how a data file seems to be meant.
type guess struct {
	columns userfiles.Columns
	survey  *userfiles.Survey
	trains  bool
	// dir is the config's folder.
	dir string
}

func surveyFile(path string, columns userfiles.Columns) (*userfiles.Survey, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return userfiles.TakeSurvey(file, path, columns)
}

// guessColumns fills in what the user has not given.
func guessColumns(path string, given userfiles.Columns) (g guess, err error) {
	if g.survey, err = surveyFile(path, given); err != nil {
		return g, err
	}
	if g.survey.Rows == 0 {
		return g, fmt.Errorf("%s has no rows to guess from", path)
	}
	all := g.survey.Columns
	client := cmp.Or(findNamed(all, clientNames, isKey), findLikeID(all))
	if client == "" {
		return g, usagef("no column of %s seems to name the client or device; give it with --client-id", path)
	}
	round := findNamed(all, roundNames, isNumber)
	time := cmp.Or(findNamed(all, timeNames, func(c *userfiles.ColumnSurvey) bool { return isNumber(c) || isDate(c) }), findFirst(all, isDate))
	g.trains = given.Time == "" && (time == "" || round == "round" || findFirst(all, isList) != "")

	g.columns = given
	// rename leaves out a column that has its reserved name already.
	rename := func(setting *string, found, reserved string) {
		if *setting == "" && found != reserved {
			*setting = found
		}
	}
	rename(&g.columns.ClientID, client, "client_id")
	rename(&g.columns.Time, time, "time")
	if g.trains {
		rename(&g.columns.Round, round, "round")
		rename(&g.columns.Weight, findNamed(all, weightNames, isNumber), "weight")
	}
	if g.columns.ClientID+g.columns.Round+g.columns.Weight+g.columns.Time != "" {
		g.survey, err = surveyFile(path, g.columns)
	}
	return g, err
}

func isNumber(c *userfiles.ColumnSurvey) bool { return c.Numbers > c.Texts+c.Dates+c.Lists }
func isDate(c *userfiles.ColumnSurvey) bool   { return c.Dates > c.Texts+c.Numbers+c.Lists }
func isList(c *userfiles.ColumnSurvey) bool   { return c.Lists > c.Texts+c.Numbers+c.Dates }
func isText(c *userfiles.ColumnSurvey) bool   { return c.Texts > c.Numbers+c.Dates+c.Lists }
func isKey(c *userfiles.ColumnSurvey) bool    { return !isList(c) }

func findFirst(all []*userfiles.ColumnSurvey, suits func(*userfiles.ColumnSurvey) bool) string {
	if i := slices.IndexFunc(all, suits); i >= 0 {
		return all[i].Name
	}
	return ""
}

func findNamed(all []*userfiles.ColumnSurvey, names []string, suits func(*userfiles.ColumnSurvey) bool) string {
	for _, name := range names {
		if found := findFirst(all, func(c *userfiles.ColumnSurvey) bool {
			return strings.ReplaceAll(spelling.Fold(c.Name), "/", "") == name && suits(c)
		}); found != "" {
			return found
		}
	}
	return ""
}

func endsInID(c *userfiles.ColumnSurvey) bool {
	name := strings.ToLower(c.Name)
	return strings.HasSuffix(name, "_id") || strings.HasSuffix(name, " id") || strings.HasSuffix(c.Name, "Id") || strings.HasSuffix(c.Name, "ID")
}

// findLikeID prefers a name that ends in "id" to the first column of text.
func findLikeID(all []*userfiles.ColumnSurvey) string {
	return cmp.Or(
		findFirst(all, func(c *userfiles.ColumnSurvey) bool { return endsInID(c) && isKey(c) && c.Name != "update_id" }),
		findFirst(all, func(c *userfiles.ColumnSurvey) bool { return isText(c) && c.Name != "update_id" }),
	)
}
