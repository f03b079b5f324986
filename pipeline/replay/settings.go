package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Edit is a setting that is not what a round recorded. The values are JSON, or empty if unset.
type Edit struct {
	// Key is as in a config file, such as "queries[0].where".
	Key        string `json:"key"`
	Recorded   string `json:"recorded"`
	Configured string `json:"configured"`
	// First and Last are the selected rounds that recorded it so.
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

const syntaxKey = "syntax"

// isDerived reports whether an edit is of a key that no config has.
func isDerived(edit Edit) bool { return edit.Key == syntaxKey || edit.Key == "privacy.selection_delta" }

func isOfQueries(edit Edit) bool { return strings.HasPrefix(edit.Key, "queries") }

// recordedSettings are those of a round's entry, as JSON.
type recordedSettings struct{ rounds, rule, columns string }

// stretch is consecutive rounds with the same settings.
type stretch struct {
	recordedSettings
	first, last int64
}

func (s recordedSettings) cutBy() (rounds.Settings, error) {
	settings, err := (&ledger.Entry{Rounds: []byte(s.rounds)}).Settings()
	return settings.WithDefaults(), err
}

func settingsOf(entry *ledger.Entry) recordedSettings {
	return recordedSettings{string(entry.Rounds), string(entry.Rule), string(entry.Columns)}
}

// findEdits holds the configured settings against those of each selected round. It also gives
// the trial of those that differ from any.
func (r *replay) findEdits() (all []Edit, changed Trial, err error) {
	for _, stretch := range r.span.settings {
		edits, err := r.editsSince(stretch.recordedSettings, &changed)
		if err != nil {
			return nil, Trial{}, err
		}
		for _, edit := range edits {
			edit.First, edit.Last = stretch.first, stretch.last
			goesOn := func(earlier Edit) bool {
				return earlier.Key == edit.Key && earlier.Recorded == edit.Recorded && earlier.Last == edit.First-1
			}
			if at := slices.IndexFunc(all, goesOn); at >= 0 {
				all[at].Last = edit.Last
			} else {
				all = append(all, edit)
			}
		}
	}
	return all, changed, nil
}

func (r *replay) editsSince(recorded recordedSettings, changed *Trial) (edits []Edit, err error) {
	now := r.Configured
	differs := func(section string, was, is []byte) bool {
		found := diffSettings(section, was, is)
		edits = append(edits, found...)
		return len(found) > 0
	}
	if now.Rounds != nil {
		was, err := recorded.cutBy()
		if err != nil {
			return nil, err
		}
		if differs("rounds", setup.JSON(was), setup.JSON(now.Rounds.WithDefaults())) {
			changed.Rounds = now.Rounds
		}
	}
	if now.Rule != nil && differs("", r.respelled(recorded.rule), now.Rule.Settings()) {
		changed.Rule = now.Rule
	}
	if now.Columns != nil && recorded.columns != "" && differs("source.columns", []byte(recorded.columns), setup.JSON(now.Columns)) {
		changed.Columns = now.Columns
	}
	if digest := history.ModelDigest(now.Model); digest != "" && differs("model.init", shortDigest(r.production.Initial), shortDigest(digest)) {
		changed.Model = now.Model
	}
	// A rule repeats the settings of its windows.
	repeated := func(edit Edit) bool {
		return slices.ContainsFunc(edits, func(other Edit) bool { return other.Key == "rounds."+edit.Key })
	}
	return slices.DeleteFunc(slices.Clone(edits), repeated), nil
}

// respelled gives a recorded rule's settings with the defaults that have been added since.
func (r *replay) respelled(recorded string) []byte {
	rule, err := r.Configured.Rule.WithSettings([]byte(recorded))
	if err != nil {
		return []byte(recorded)
	}
	return rule.Settings()
}

func shortDigest(digest string) []byte {
	if digest == "" {
		return nil
	}
	return fmt.Appendf(nil, `"digest %.12s"`, digest)
}

// diffSettings lists the keys in which two JSON values differ.
func diffSettings(key string, was, is json.RawMessage) (edits []Edit) {
	if bytes.Equal(was, is) {
		return nil
	}
	before, after := membersOf(key, was), membersOf(key, is)
	if before == nil || after == nil {
		return diffValues(key, was, is)
	}
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, member := range slices.Sorted(maps.Keys(all)) {
		edits = append(edits, diffSettings(member, before[member], after[member])...)
	}
	return edits
}

// membersOf gives the parts of an object, or of a list of objects, by their keys. It is nil for any other value.
func membersOf(key string, value json.RawMessage) map[string]json.RawMessage {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	members := map[string]json.RawMessage{}
	switch {
	case bytes.HasPrefix(value, []byte("{")) && json.Unmarshal(value, &object) == nil:
		for name, member := range object {
			members[strings.TrimPrefix(key+"."+name, ".")] = member
		}
	case bytes.HasPrefix(value, []byte("[{")) && json.Unmarshal(value, &list) == nil:
		for i, member := range list {
			members[fmt.Sprintf("%s[%d]", key, i)] = member
		}
	default:
		return nil
	}
	return members
}

func diffValues(key string, was, is json.RawMessage) []Edit {
	key, isDuration := strings.CutSuffix(key, "_ns")
	if key == "updates" || strings.HasPrefix(key, "variables") {
		key = "model." + key
	}
	edit := Edit{Key: key, Recorded: spellSetting(was, isDuration), Configured: spellSetting(is, isDuration)}
	if edit.Recorded == edit.Configured {
		return nil
	}
	return []Edit{edit}
}

var selectionDelta = regexp.MustCompile(`,"selection_delta":[^,}]*`)

func spellSetting(text json.RawMessage, isDuration bool) string {
	// Privacy that is turned on or off is listed whole.
	text = selectionDelta.ReplaceAll(text, nil)
	var length time.Duration
	if isDuration && json.Unmarshal(text, &length) == nil {
		return fmt.Sprintf("%q", length)
	}
	// These are how package json hides a condition's signs from browsers.
	return strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(string(text))
}
