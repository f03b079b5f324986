package compat

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const samples = "samples/*.zip"

func TestStoredRoundsReplay(t *testing.T) {
	forEachRelease(t, samples, func(t *testing.T, path string) {
		s := open(t, path)
		assert.Equal(t, s.Outcome.Digests[:s.Rounds], s.replay())
	})
}

func TestStoredRecordingsReplay(t *testing.T) {
	forEachRelease(t, samples, func(t *testing.T, path string) {
		s := unpack(t, path)
		require.NoError(t, os.RemoveAll(s.path("broker")))
		require.NoError(t, os.RemoveAll(s.path("state")))
		assert.Equal(t, s.Outcome.Digests[:s.Rounds], s.replay("--file", "rounds.recording"))
		assert.Equal(t, s.Outcome.Digests[s.Rounds-1:s.Rounds], s.replay("--file", "last.recording"))
	})
}

func TestSamplesGoOnAsStored(t *testing.T) {
	forEachRelease(t, samples, func(t *testing.T, path string) {
		s := open(t, path)
		s.goOn()
		assert.Equal(t, s.Outcome.Digests, s.replay())

		// This recording has entries of both releases.
		s.streamer("record", configFile, "both.recording")
		assert.Equal(t, s.Outcome.Digests, s.replay("--file", "both.recording"))
	})
}

func TestSamplesGoOnWithNoCheckpoint(t *testing.T) {
	forEachRelease(t, samples, func(t *testing.T, path string) {
		s := open(t, path)
		s.deleteCheckpointFiles()
		if s.kafka != nil {
			s.deleteStateTopic()
		}
		s.goOn()
		assert.Equal(t, s.Outcome.Digests, s.replay())
	})
}

func TestSamplesGoOnFromOneCheckpoint(t *testing.T) {
	for place, deleteOther := range map[string]func(*sample){
		"folder": (*sample).deleteStateTopic,
		"topic":  func(s *sample) { require.NoError(s.t, os.RemoveAll(s.path("state"))) },
	} {
		t.Run(place, func(t *testing.T) {
			forEachRelease(t, samples, func(t *testing.T, path string) {
				s := open(t, path)
				if s.kafka == nil {
					t.Skip("a source of files has no state topic, and its rows never expire")
				}
				deleteOther(s)
				s.expireOldUpdates()
				s.goOn()
				assert.Equal(t, s.Outcome.Digests[s.Rounds:], s.replay("--from", strconv.Itoa(s.Rounds+1)))
			})
		})
	}
}

// goOn runs the pipeline over the further input, and compares all that it has
// released and rejected with what the release that stored it did.
func (s *sample) goOn() {
	s.addFurtherInput()
	s.streamer("run", configFile, "--until-end")
	assert.Equal(s.t, s.Outcome.CSV, s.read("released.csv"))
	assert.ElementsMatch(s.t, s.Outcome.Rejections, s.rejections())
	if s.kafka != nil {
		assert.Equal(s.t, s.Outcome.Releases, s.releases())
	}
}
