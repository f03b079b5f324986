package plan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fedstreamer/streamer/internal/format/condition"
	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/schemas"
)

// MaxCheckIn is the most bytes in a check-in.
const MaxCheckIn = 4 << 10

// CheckIn is a device's request for a task.
type CheckIn struct {
	// Client may be left out where a record's key or a credential names the device.
	Client string `json:"client_id,omitempty"`
	// Attributes holds text, numbers, bools and nulls.
	Attributes map[string]any `json:"attributes,omitempty"`
	// Only, unless empty, is the one kind of task that the device can do.
	Only string `json:"only,omitempty"`
	// Finished is the id of a task whose update or report the device has sent, and GaveUp
	// that of one which it will not finish.
	Finished int64 `json:"finished,omitempty"`
	GaveUp   int64 `json:"gave_up,omitempty"`
	// Relay is set by a gateway, or by a device to a note.
	Relay string `json:"relay,omitempty"`
}

// The values of Relay. A note asks for no task.
const (
	Request = "request"
	Note    = "note"
)

// relayRoom is for what a gateway adds, and for the escapes that it writes.
const relayRoom = 8

// ReadCheckIn reads a check-in, of which an empty one has no attributes. Its Client is the
// sender unless it names one. Its error is a *schemas.Rejection.
func ReadCheckIn(sender string, data []byte) (*CheckIn, error) {
	in, err := decodeCheckIn(bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))))
	switch in.Client = cmp.Or(in.Client, sender); {
	case err != nil:
		return nil, err
	case in.Client == "" || !utf8.ValidString(in.Client):
		return nil, schemas.Reject(schemas.ReasonSchema, "the check-in names no client: give it a client_id, in UTF-8")
	case len(in.Client) > schemas.MaxIDLength:
		return nil, schemas.Reject(schemas.ReasonTooLarge, "client_id has %d bytes; the limit is %d", len(in.Client), schemas.MaxIDLength)
	default:
		return &in, nil
	}
}

func decodeCheckIn(data []byte) (in CheckIn, _ error) {
	if len(data) == 0 {
		return in, nil
	}
	if len(data) > relayRoom*MaxCheckIn {
		return in, tooLarge(data)
	}
	err := json.Unmarshal(data, &in)
	if misfit, is := errors.AsType[*json.UnmarshalTypeError](err); is && misfit.Field != "" {
		return in, schemas.Reject(schemas.ReasonSchema, "%.100s cannot be a JSON %.40s", misfit.Field, misfit.Value)
	}
	switch {
	case err != nil || data[0] != '{':
		return in, schemas.Reject(schemas.ReasonMalformed, `a check-in is one JSON object, such as {"attributes": {"app_version": 12}}`)
	case in.Relay == "" && len(data) > MaxCheckIn:
		return in, tooLarge(data)
	case in.Only != "" && in.Only != Train && in.Only != Evaluate:
		return in, schemas.Reject(schemas.ReasonSchema, "only must be train or evaluate, not %.40q", in.Only)
	}
	for _, name := range slices.Sorted(maps.Keys(in.Attributes)) {
		switch in.Attributes[name].(type) {
		case map[string]any, []any:
			return in, schemas.Reject(schemas.ReasonSchema, "attribute %.100q must be text, a number, a bool or null", name)
		}
	}
	return in, nil
}

func tooLarge(data []byte) error {
	return schemas.Reject(schemas.ReasonTooLarge, "the check-in has %d bytes; the limit is %d", len(data), MaxCheckIn)
}

// Can reports whether the device can do a kind of task.
func (in *CheckIn) Can(kind string) bool { return in.Only == "" || in.Only == kind }

// Mismatch says which attributes fail a condition, or is empty if none does.
func (in *CheckIn) Mismatch(conditions condition.All, where string) string {
	for _, c := range conditions {
		if c.Holds(condition.Attributes(in.Attributes)) != condition.True {
			return strings.Join(append(in.describe(c), "devices.select.where is "+where), ", and ")
		}
	}
	return ""
}

// describe says what the device states of the first few attributes that a condition reads.
func (in *CheckIn) describe(c condition.Condition) (facts []string) {
	const most = 4
	for _, spellings := range condition.Reads(c) {
		fact := "it states no " + spellings[0].Name
		for _, attribute := range spellings {
			if value, stated := in.Attributes[attribute.Name]; stated {
				// What was decoded always encodes.
				shown, _ := json.Marshal(value)
				fact = fmt.Sprintf("its %s is %s", attribute.Name, text.Clip(string(shown), 60))
			}
		}
		if len(facts) < most && !slices.Contains(facts, fact) {
			facts = append(facts, fact)
		}
	}
	return facts
}

// IsHeldOut reports whether a client is among a fraction of all. That follows from its id
// alone, so a larger fraction only adds devices, and pipelines hold out the same ones.
func IsHeldOut(client string, fraction float64) bool {
	return fraction > 0 && draw("holdout:"+client) < fraction
}

// Ticket orders the devices that ask for the same places. It is the same until the next
// release, so asking again gains nothing.
func Ticket(client string, release int64) float64 { return draw(fmt.Sprint(release, ":", client)) }

// draw maps text evenly to a number from 0 to below 1.
func draw(text string) float64 {
	sum := sha256.Sum256([]byte(text))
	return float64(binary.BigEndian.Uint64(sum[:])>>11) / (1 << 53)
}
