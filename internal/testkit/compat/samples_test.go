package compat

import (
	"encoding/csv"
	"os"
	"slices"
	"strconv"
	"strings"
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
		s.checkDigests(1, s.replay())

		// This recording has entries of both releases.
		s.streamer("record", configFile, "both.recording")
		s.checkDigests(1, s.replay("--file", "both.recording"))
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
		s.checkDigests(1, s.replay())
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
				s.checkDigests(s.Rounds+1, s.replay("--from", strconv.Itoa(s.Rounds+1)))
			})
		})
	}
}

// goOn runs the pipeline over the further input, and compares all that it has
// released and rejected with what the release that stored it did.
func (s *sample) goOn() {
	s.addFurtherInput()
	s.streamer("run", configFile, "--until-end")
	assert.ElementsMatch(s.t, s.Outcome.Rejections, s.rejections())
	if s.hasNewNoise() {
		s.checkAllButNewNoise()
		return
	}
	assert.Equal(s.t, s.Outcome.CSV, s.read("released.csv"))
	if s.kafka != nil {
		assert.Equal(s.t, s.Outcome.Releases, s.releases())
	}
}

// hasNewNoise is true of a private sample whose noise was not yet keyed by the devices that were admitted.
func (s *sample) hasNewNoise() bool {
	return s.has("secret") && !strings.Contains(s.Outcome.CSV, "stats/privacy_unit")
}

func (s *sample) checkDigests(from int, got []string) {
	want := s.Outcome.Digests[from-1:]
	require.Len(s.t, got, len(want))
	if stored := s.Rounds - from + 1; s.hasNewNoise() {
		want, got = want[:stored], got[:stored]
	}
	assert.Equal(s.t, want, got)
}

func (s *sample) checkAllButNewNoise() {
	want, err := csv.NewReader(strings.NewReader(s.Outcome.CSV)).ReadAll()
	require.NoError(s.t, err)
	got, err := csv.NewReader(strings.NewReader(s.read("released.csv"))).ReadAll()
	require.NoError(s.t, err)
	require.Len(s.t, got, len(want))
	for column, name := range want[0] {
		place := slices.Index(got[0], name)
		require.GreaterOrEqual(s.t, place, 0, name)
		for round := 1; round < len(want); round++ {
			if round <= s.Rounds || !strings.HasPrefix(name, "model/") {
				assert.Equal(s.t, want[round][column], got[round][place], "%s of round %d", name, round)
			}
		}
	}
	releases := s.releases()
	assert.Len(s.t, releases, len(s.Outcome.Releases))
	unchanged := slices.DeleteFunc(releases, func(hash string) bool { return !slices.Contains(s.Outcome.Releases, hash) })
	assert.Len(s.t, unchanged, 1+s.Rounds)
}
