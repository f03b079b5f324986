package schemas_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/schemas"
)

// checkAnyBytes reports a promise that the readers break on those bytes.
func checkAnyBytes(d *schemas.Decoder, record []byte) error {
	// With no spare capacity, a read past the end panics.
	record = slices.Clip(record)
	if release, err := schemas.ReadRelease(record); err == nil {
		for _, tensor := range release.Model {
			if err := tensor.Check(); err != nil {
				return err
			}
		}
	}
	var invalid error
	_ = arrowjson.Rows(record, func(object []byte) error {
		if !json.Valid(object) {
			invalid = fmt.Errorf("invalid JSON: %.200s", object)
		}
		return invalid
	})
	defer d.Recycle()
	rows, err := d.Decode([]byte("key"), record)
	var u schemas.Update
	for i := 0; i < min(rows, 16) && invalid == nil; i++ {
		if err := d.Row(rows-1-i, &u); err != nil {
			invalid = checkRejection(err)
		} else {
			invalid = checkUpdate(&u)
		}
	}
	if err != nil {
		return errors.Join(invalid, checkRejection(err))
	}
	return errors.Join(invalid, checkTabular(d, rows))
}

func checkRejection(err error) error {
	if rejection, ok := errors.AsType[*schemas.Rejection](err); !ok || len(rejection.Detail) > 4096 {
		return fmt.Errorf("not a short rejection: %w", err)
	}
	return nil
}

func checkUpdate(u *schemas.Update) error {
	soundWeight := u.Weight >= 0 && u.Weight <= 1<<53
	if len(u.ClientID) == 0 || u.Round < 0 || !soundWeight ||
		len(u.Variables) != len(u.Columns.Variables) || len(u.Metrics) != len(u.Columns.Metrics) {
		return fmt.Errorf("unsound update: %+v", u)
	}
	for _, v := range u.Variables {
		if err := v.Check(); err != nil && !v.Null {
			return err
		}
	}
	return nil
}

func FuzzDecoder(f *testing.F) {
	for _, folder := range []string{"same/*", "cases/*"} {
		for _, record := range fixtures(f, folder) {
			f.Add(record)
		}
	}
	f.Add(releaseBytes(f, 3, sampleRelease()))
	f.Add([]byte("hello world"))
	f.Fuzz(func(t *testing.T, record []byte) {
		require.NoError(t, checkAnyBytes(schemas.NewDecoder(), record))
	})
}

func TestEveryBitFlipIsSafe(t *testing.T) {
	for _, name := range []string{
		"same/legacy", "same/lz4", "same/dictionary_zstd_file", "same/views_out_of_order", "same/run_end_encoded",
		"cases/long_view", "cases/permuted_cube", "cases/quantized", "cases/null_struct",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, record := schemas.NewDecoder(), fixture(t, name)
			sound, want := slices.Clone(record), outcomes(t, d, record)
			for bit := range 8 * len(record) {
				record[bit/8] ^= 1 << (bit % 8)
				require.NoError(t, checkAnyBytes(d, record), "bit %d", bit)
				if bit%9 == 0 {
					outcomes(t, d, sound)
					require.Equal(t, outcomes(t, schemas.NewDecoder(), record), outcomes(t, d, record),
						"bit %d: the verdict must not depend on the record before", bit)
				}
				record[bit/8] ^= 1 << (bit % 8)
			}
			assert.Equal(t, want, outcomes(t, d, record), "damaged records must not harm a later one")
		})
	}
}

func TestEveryTruncationIsMalformed(t *testing.T) {
	d := schemas.NewDecoder()
	// A stream's end marker is optional, so a record without it is whole.
	for name, markerSize := range map[string]int{"stream": 8, "legacy": 4, "dictionary": 8, "zstd": 8, "file": 0} {
		record := fixture(t, "same/"+name)
		for size := range len(record) {
			if size != len(record)-markerSize {
				require.Contains(t, outcomes(t, d, record[:size:size])[0], "record malformed: ", "%s cut to %d", name, size)
			}
		}
	}
}
