package masking

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hpke"
	"encoding/json"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

// published is the file that others write their clients against. It never changes within a Version.
type published struct {
	HelperKey    Bytes `json:"helper_private_key"`
	EnrolmentKey Bytes `json:"enrolment_private_key"`
	Tasks        map[string]struct {
		Task json.RawMessage
		Hash Bytes
	}
	Model struct {
		Variables []struct {
			Name  string
			DType schemas.DType
			Shape []int
			Data  Bytes
		}
		Digest Bytes
	}
	Encodings []struct {
		About, Task string
		Change      []float64
		Weight      float64
		Staleness   int64
		Words       []int64
	}
	Masks []struct {
		Seed     Bytes
		RingBits int `json:"ring_bits"`
		Words    []string
	}
	Enrolment Enrolment
	Reports   []struct {
		Task                       string
		Client                     string `json:"client_id"`
		UpdateID                   string `json:"update_id"`
		Round                      int64
		Seed, Info, Secret, Masked Bytes
		Words                      []int64
	}
}

func readPublished(t *testing.T) (p published) {
	data, err := os.ReadFile("../../../docs/secure-vectors.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &p))
	return p
}

func (p published) task(t *testing.T, name string) *Task {
	task, err := ParseTask(p.Tasks[name].Task)
	require.NoError(t, err)
	return task
}

func TestPublishedHashes(t *testing.T) {
	p := readPublished(t)
	require.Len(t, p.Tasks, 3)
	for name, want := range p.Tasks {
		assert.Equal(t, Digest(want.Hash), p.task(t, name).Hash(), name)
	}
	model := schemas.Model{}
	for _, v := range p.Model.Variables {
		model[v.Name] = schemas.Tensor{DType: v.DType, Shape: v.Shape, Data: v.Data}
	}
	assert.Equal(t, Digest(p.Model.Digest), ModelDigest(model))
}

func TestPublishedEncodings(t *testing.T) {
	p := readPublished(t)
	require.NotEmpty(t, p.Encodings)
	for _, want := range p.Encodings {
		task := p.task(t, want.Task)
		v, err := task.Encode(want.Change, want.Weight, want.Staleness)
		require.NoError(t, err)
		words := make([]int64, task.Words())
		for i := range words {
			words[i] = v.At(i)
		}
		assert.Equal(t, want.Words, words, want.About)
	}
}

func TestPublishedMasks(t *testing.T) {
	p := readPublished(t)
	require.Len(t, p.Masks, 2)
	for _, want := range p.Masks {
		v := Vector{Data: make([]byte, len(want.Words)*want.RingBits/8), Wide: want.RingBits == 64}
		v.AddMask(Seed(want.Seed))
		for i, word := range want.Words {
			assert.Equal(t, word, strconv.FormatUint(uint64(v.At(i))&(1<<want.RingBits-1), 10))
		}
	}
}

func TestPublishedReports(t *testing.T) {
	p := readPublished(t)
	key, err := hpke.DHKEM(ecdh.X25519()).NewPrivateKey(p.HelperKey)
	require.NoError(t, err)
	require.Len(t, p.Reports, 2)
	for _, want := range p.Reports {
		sealer := NewSealer(p.task(t, want.Task))
		report, err := sealer.ReportOf(&schemas.Update{ClientID: []byte(want.Client), UpdateID: []byte(want.UpdateID), Round: want.Round})
		require.NoError(t, err)
		assert.Equal(t, Digest(p.Model.Digest), report.Model())
		assert.Equal(t, want.Info, Bytes(sealer.info(report)))
		seed, err := sealer.Open(report, key)
		require.NoError(t, err)
		assert.Equal(t, Seed(want.Seed), seed)

		v := sealer.NewVector()
		for i, word := range want.Words {
			v.Set(i, word)
		}
		v.AddMask(seed)
		assert.Equal(t, want.Masked, Bytes(v.Data))

		if len(sealer.EnrolmentKey) > 0 {
			assert.EqualValues(t, sealer.EnrolmentKey, ed25519.NewKeyFromSeed(p.EnrolmentKey).Public())
			proof, err := sealer.prove(&p.Enrolment, report.Client, signed(want.Info, seed))
			require.NoError(t, err)
			assert.Equal(t, want.Secret[len(seed):], Bytes(proof))
		}
	}
}
