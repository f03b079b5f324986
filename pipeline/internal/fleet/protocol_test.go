package fleet

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func TestForeignRecordsAndOtherVersionsAreNamed(t *testing.T) {
	_, err := readBundle([]byte("hello"))
	assert.ErrorContains(t, err, "foreign record")
	for want, tree := range map[string]map[string]any{
		"protocol version 1":     {"version": int64(1)},
		"1 headers and 0 bodies": {"version": protocolVersion, "headers": []byte("[{}]")},
	} {
		var data bytes.Buffer
		require.NoError(t, valuecodec.Write(&data, tree))
		_, err := readBundle(data.Bytes())
		assert.ErrorContains(t, err, want)
	}
}

// refuser finds every update of client "bad" unsound.
type refuser struct{}

func (refuser) Check(u *schemas.Update) error {
	if string(u.ClientID) == "bad" {
		return schemas.Reject(schemas.ReasonSchema, "refused")
	}
	return nil
}

func TestSummariesReadBackWholeOrNotAtAll(t *testing.T) {
	model := schemas.Model{"w": schemas.Zeros(schemas.Float32, 1000)}
	value, err := schemas.EncodeUpdates(
		schemas.ClientUpdate{ClientID: "good", Round: 7, Variables: model}, schemas.ClientUpdate{ClientID: "bad", Round: 7, Variables: model})
	require.NoError(t, err)
	s := summarizer{decoder: schemas.NewDecoder(), checker: refuser{}, ignored: func([]string) {}}
	data, err := s.appendBatch(nil, sources.Partition{}, &sources.Batch{Next: 12, End: 20, Records: []sources.Record{
		{Offset: 10, Timestamp: 5, Value: value}, {Offset: 11, Timestamp: 3, Key: []byte("k"), Value: []byte("junk")},
	}})
	require.NoError(t, err)
	assert.Less(t, len(data), 300)

	batch, err := parseBatch(data)
	require.NoError(t, err)
	assert.Equal(t, len(value)+len("junk"), batch.Size)
	assert.Equal(t, "k", string(batch.Records[1].Key))
	assert.Error(t, batch.Records[1].Fault)
	var decoder summaryDecoder
	rows, err := decoder.Decode(nil, batch.Records[0].Value)
	require.NoError(t, err)
	require.Equal(t, 2, rows)
	for row, client := range []string{"good", "bad"} {
		var u schemas.Update
		require.NoError(t, decoder.Row(row, &u))
		assert.Equal(t, client, string(u.ClientID))
		assert.EqualValues(t, 7, u.Round)
		assert.Equal(t, client == "bad", decoder.unsound != nil)
	}

	for cut := range len(data) {
		_, err := parseBatch(data[:cut])
		require.ErrorIs(t, err, errGarbled, "cut at %d", cut)
	}
}

// A worker and a coordinator of different releases must refuse each other, and
// not misread a summary.
func TestTheLayoutOfSummariesChangesOnlyWithTheVersion(t *testing.T) {
	layouts := map[int64]string{3: "1a280006" +
		"140a10000000005857620802026b02026800126d616c666f726d6564046e6f" +
		"02034e73697a65000000000008676f6f6402750e020662616400000c736368656d610e7265667573656400" +
		"0202100000000004000000020000126d616c666f726d6564046e6f"}
	model := schemas.Model{"w": schemas.Scalar(1.0)}
	value, err := schemas.EncodeUpdates(
		schemas.ClientUpdate{ClientID: "good", UpdateID: "u", Round: 7, Variables: model}, schemas.ClientUpdate{ClientID: "bad", Variables: model})
	require.NoError(t, err)
	fault := schemas.Reject(schemas.ReasonMalformed, "no")
	s := summarizer{decoder: schemas.NewDecoder(), checker: refuser{}, ignored: func([]string) {}}
	data, err := s.appendBatch(nil, sources.Partition{}, &sources.Batch{Next: 13, End: 20, Records: []sources.Record{
		{Offset: 10, Timestamp: 5, Key: []byte("k"), Headers: []sources.Header{{Key: []byte("h")}}, Fault: fault},
		{Offset: 11, Timestamp: 3, Value: value},
		{Offset: 12, Timestamp: 4, Fault: fault},
	}})
	require.NoError(t, err)
	// The record's size is up to the Arrow writer.
	data = bytes.Replace(data, binary.LittleEndian.AppendUint32(nil, uint32(len(value))), []byte("size"), 1)
	assert.Equal(t, layouts[protocolVersion], hex.EncodeToString(data))
}
