package schemas_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestEveryWayOfWritingGivesTheSameUpdates(t *testing.T) {
	want := []string{
		"7 r2 x10 loss:0.25 dense/b=float32[2][0.5 1.5] w=float32[2 3][0 1 2 3 4 5]",
		"8 r2 x20 loss:0.5 dense/b=float32[2][2.5 3.5] w=float32[2 3][6 7 8 9 10 11]",
		"9 r3 x30 loss:0.75 dense/b=float32[2][4.5 5.5] w=float32[2 3][12 13 14 15 16 17]",
	}
	ignored := map[string][]string{
		"text": {"model", "os", "tags"}, "pandas_index": {"__index_level_0__"}, "pandas_named_index": {"row"},
	}
	d := schemas.NewDecoder()
	for name, record := range fixtures(t, "same/*") {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, want, outcomes(t, d, record))
			u := firstRow(t, record)
			assert.True(t, u.Variables[0].Flat)
			assert.False(t, u.Variables[1].Flat)
			assert.Equal(t, ignored[name], u.Columns.Ignored)
		})
	}
}

func TestColumnsMeanWhatTheFormatSays(t *testing.T) {
	cases := map[string][]string{
		"python_defaults": {"a mask=uint8[2][1 0] none=float64[0][] steps=int64[][3] w=float64[2][1.5 2]"},
		"dtypes": {"a float16=float16[2][1 100] float32=float32[2][1 100] int16=int16[2][1 100] int32=int32[2][1 100] " +
			"int8=int8[2][1 100] uint16=uint16[2][1 100] uint32=uint32[2][1 100] uint64=uint64[2][1 100] uint8=uint8[2][1 100]"},
		"bfloat16":          {"a w=bfloat16[2][1 -2]"},
		"reserved_in_model": {"a x2 round=int64[][4] weight=float64[1][1]"},
		"text_round":        {"a r1"},
		"decimal_variable":  {"a w=float64[][1.5]"},
		"metrics":           {"a gap:NaN n:3 note:NaN ok:1"},
		"long_view":         {"aaaaaaaaaaaaaaaaaaaa"},
		"update_id":         {"a #9223372036854775807"},
		"no_id":             {"key w=float64[][1]"},
		"pandas_gaps":       {"7 w=float64[][1]", "key r2 w=null"},
		"nan_gaps":          {"key"},
		"null_struct":       {"key x2 w=float64[1][1]", "key w=null"},
		"quantized":         {"key w=float32[3][-64 0 1.5]", "key w=float32[3][2 4 6]"},
		"quantized_flat":    {"a w=float32[2 1][-32 31.75]"},
		"time_float":        {"a @2024-05-06T07:08:09.5Z"},
		"time_date":         {"a @2024-05-06T00:00:00Z"},
	}
	for _, unit := range []string{"s", "ms", "us", "ns", "int_s", "int_ms", "int_us", "int_ns"} {
		cases["time_"+unit] = []string{"a @2024-05-06T07:08:09Z"}
	}
	for name, want := range cases {
		assert.Equal(t, want, outcomes(t, schemas.NewDecoder(), fixture(t, "cases/"+name)), name)
	}
}

func TestAPermutedTensorEqualsNumPysTranspose(t *testing.T) {
	u := firstRow(t, fixture(t, "cases/permuted_cube"))
	assert.Equal(t, []int{4, 2, 3}, u.Variables[0].Shape)
	assert.Equal(t, u.Variables[1].Floats(), u.Variables[0].Floats())
}

func TestCompressedBuffersOfSeveralBlocks(t *testing.T) {
	want := make([]int32, 50_000)
	for i := range want {
		want[i] = int32(i % 7)
	}
	for _, codec := range []string{"lz4", "zstd"} {
		assert.Equal(t, schemas.NewTensor(want), firstRow(t, fixture(t, "cases/long_"+codec)).Variables[0].Tensor, codec)
	}
}

func TestRejectionsNameTheClientAndTheCause(t *testing.T) {
	const badWeight = "^key r0 bad_weight: "
	for name, patterns := range map[string][]string{
		"ragged":           {`^a r0 schema: column "w": .*differ in length`, `^b w=int64\[2 1\]\[1 2\]$`},
		"null_element":     {`^a r0 schema: column "w": .*null element`},
		"weights":          {badWeight, badWeight, badWeight, badWeight, "^key x0$", `^key x9.007199254740992e\+15$`},
		"integer_weights":  {badWeight + "weight is 9007199254740993", "^key x9"},
		"rounds":           {"schema: round is 0.*release r sends round r.1", "schema: round is -1", "schema: .*1.5", "^key r1$"},
		"huge_round":       {"^a r0 schema: round 9223372036854775808"},
		"ids":              {"^ r4 schema: client_id is empty", "^ r5 too_large: client_id has 1025 bytes"},
		"inexact_ids":      {"schema: client_id .*whole", "schema: client_id .*whole"},
		"list_weight":      {`^a r4 schema: column "weight" is reserved.*"model/weight"`},
		"list_model":       {`^a r0 schema: column "model" is reserved and must be a struct`},
		"list_metric":      {`schema: column "metrics/loss" is a list`},
		"map_metrics":      {`schema: column "metrics" .*struct, not map$`},
		"binary_variable":  {`schema: column "w": it holds binary`},
		"twice":            {`^a r0 schema: "w" appears twice, as columns "w" and "model/w"`},
		"twice_reserved":   {`schema: "round" appears twice`},
		"twice_metric":     {`schema: "x" appears twice`},
		"wrong_shape":      {`schema: .*stated shape \[2 2\].*shape \[3\]`},
		"other_shape":      {`schema: .*stated shape \[3 1\].*shape \[1 3\]`},
		"tuple_shape":      {`schema: .*"\(2,\)" is not a JSON list`},
		"huge_empty_shape": {"^a r0 too_large: "},
		"false_bfloat16":   {`schema: .*float64 values marked dtype="bfloat16"`},
		"no_scale":         {`schema: column "w/quantized" needs a "scale"`},
		"null_scale":       {`schema: column "w/scale" is null`},
		"sliced_range":     {"schema: .*reset_index"},
		"union":            {`^record schema: column "w" is a union`},
		"no_rows":          {"^record malformed: .*no rows"},
		"no_schema":        {`^record malformed: .*RecordBatch.serialize`},
		"two_streams":      {"^record malformed: .*follow the end"},
		"bare_tensor":      {"^record malformed: .*write_tensor"},
		"parquet":          {"^record malformed: .*Parquet"},
	} {
		got := outcomes(t, schemas.NewDecoder(), fixture(t, "cases/"+name))
		if assert.Len(t, got, len(patterns), name) {
			for i, pattern := range patterns {
				assert.Regexp(t, pattern, got[i], name)
			}
		}
	}
}
