package training

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/compact"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// maxMagnitude bounds float64 elements and metrics, so that no weight, square
	// or sum of them overflows.
	maxMagnitude = 1e140
	maxWeight    = 1 << 53
	// blockSize elements are converted at a time, on the stack.
	blockSize = 256
	// maxQuoted keeps what a client chose from swelling a rejection.
	maxQuoted = 200
)

func quote(name string) string {
	if len(name) > maxQuoted {
		return fmt.Sprintf("%q...", name[:maxQuoted])
	}
	return fmt.Sprintf("%q", name)
}

// binding matches an update's columns with the model.
type binding struct {
	// columns gives the column of each variable, or -1 if it is not read. One with no
	// elements may always be left out, since that is what an empty list means.
	columns []int
	// compact is nil unless a variable is sparse or 4-bit. Its entry in columns is then the first of two.
	compact []compact.Columns
	// metrics gives each metric's place in the lane's sums, once it has one.
	metrics []int
	// fault rejects every update that has these columns.
	fault *schemas.Rejection
}

func (s *scheme) bind(columns *schemas.Columns) *binding {
	if fault := checkMetricNames(columns.Metrics); fault != nil {
		return &binding{fault: fault}
	}
	b := &binding{columns: make([]int, len(s.variables)), metrics: slices.Repeat([]int{unplaced}, len(columns.Metrics))}
	known := make([]bool, len(columns.Variables))
	_, anyCompact := compact.Any(columns.Variables)
	var faults []string
	for i := range s.variables {
		v := &s.variables[i]
		column, found := slices.BinarySearch(columns.Variables, v.Name)
		if !found && anyCompact && !v.factor {
			column, found = b.findCompact(i, v.Name, columns.Variables, known)
		}
		if found {
			known[column] = true
		} else if v.sync == schemas.SynchronizationOnWrite && v.length > 0 && faults == nil && !s.rule.settings.Partial {
			faults = append(faults, "variable "+quote(v.Name)+" is missing")
		}
		if !found || v.sync == schemas.SynchronizationNone {
			column = -1
		}
		b.columns[i] = column
	}
	// Beside an unknown name, a missing one is more likely misspelt than frozen.
	advice := "; if clients do not train it, give it sync: none in model.variables, or see model.partial"
	for i, name := range columns.Variables {
		if !known[i] && s.rule.settings.treatment(name).Sync != schemas.SynchronizationNone {
			faults = append(faults, unknownColumn(columns.Variables, name))
			advice = ""
			break
		}
	}
	if faults != nil {
		b.fault = schemas.Reject(schemas.ReasonSchema, "%s%s", strings.Join(faults, ", and "), advice)
	}
	return b
}

func unknownColumn(names []string, name string) string {
	if other, lacking := compact.Lacking(names, name); lacking {
		return quote(name) + " needs " + quote(other) + " beside it"
	}
	return "the model has no variable " + quote(name)
}

func (b *binding) findCompact(i int, variable string, names []string, known []bool) (column int, found bool) {
	columns := compact.Find(names, variable)
	if columns.Kind == compact.Dense {
		return 0, false
	}
	if b.compact == nil {
		b.compact = make([]compact.Columns, len(b.columns))
	}
	b.compact[i], known[columns.Second] = columns, true
	return columns.First, true
}

func checkColumns(u *schemas.Update) error {
	if u.Columns == nil || len(u.Variables) != len(u.Columns.Variables) || len(u.Metrics) != len(u.Columns.Metrics) {
		return schemas.Reject(schemas.ReasonMalformed, "the update's values do not match its columns")
	}
	return nil
}

func (r *Rule) checkKind(u *schemas.Update) error {
	if u.Kind != "" && u.Kind != r.settings.Updates {
		return schemas.Reject(schemas.ReasonSchema, "the update states that it holds %s, but model.updates is %s", u.Kind, r.settings.Updates)
	}
	return nil
}

// accept checks what a client sent for the variable, and gives it in the
// variable's type.
func (v *variable) accept(sent *schemas.Variable, knownFinite bool, input *executor.Input) ([]byte, error) {
	fits := slices.Equal(sent.Shape, v.Shape) || (sent.Flat && len(sent.Shape) == 1 && sent.Shape[0] == v.length)
	switch {
	case sent.Null:
		return nil, schemas.Reject(schemas.ReasonSchema, "variable %s is null", quote(v.Name))
	case !fits:
		return nil, schemas.Reject(schemas.ReasonSchema, "variable %s has shape %.200s, but the model's has shape %v",
			quote(v.Name), fmt.Sprint(sent.Shape), v.Shape)
	case !sent.DType.Valid() || len(sent.Data) != v.length*sent.DType.Size():
		return nil, schemas.Reject(schemas.ReasonMalformed, "variable %s has %d bytes for %d elements of %s",
			quote(v.Name), len(sent.Data), v.length, sent.DType)
	case !knownFinite && !kernels.Finite(sent.DType, sent.Data):
		return nil, schemas.Reject(schemas.ReasonNonFinite, "variable %s holds NaN or infinity", quote(v.Name))
	case v.limited && sent.DType == schemas.Float64 && kernels.MaxAbs(sent.DType, sent.Data) > maxMagnitude:
		return nil, schemas.Reject(schemas.ReasonNonFinite, "variable %s holds a number beyond ±%g, which could overflow the round",
			quote(v.Name), maxMagnitude)
	case sent.DType == v.DType:
		return sent.Data, nil
	}
	converted, err := input.Scratch(v.length * v.DType.Size())
	if err != nil {
		return nil, err
	}
	if v.DType.IsFloat() {
		return converted, v.convertToFloat(converted, sent.Tensor)
	}
	return converted, v.convertToInteger(converted, sent.Tensor)
}

func (v *variable) convertToFloat(converted []byte, sent schemas.Tensor) error {
	var block [blockSize]float64
	for start := 0; start < v.length; start += blockSize {
		wide := block[:min(blockSize, v.length-start)]
		kernels.Widen(wide, sent.DType, elements(sent.DType, sent.Data, start, len(wide)))
		if !kernels.Narrow(elements(v.DType, converted, start, len(wide)), v.DType, wide) {
			return schemas.Reject(schemas.ReasonNonFinite, "variable %s is not finite once converted from %s to the model's %s",
				quote(v.Name), sent.DType, v.DType)
		}
	}
	return nil
}

func (v *variable) convertToInteger(converted []byte, sent schemas.Tensor) error {
	for i := range v.length {
		var n int128
		if !sent.DType.IsFloat() {
			n = integerAt(sent.DType, sent.Data, i)
		} else if x := sent.Float(i); x == math.Trunc(x) {
			n = fromFloat(x)
		} else {
			return schemas.Reject(schemas.ReasonSchema, "variable %s holds a fraction, but the model's is %s", quote(v.Name), v.DType)
		}
		if !n.put(v.DType, converted, i) {
			return schemas.Reject(schemas.ReasonSchema, "variable %s holds a number outside the range of the model's %s",
				quote(v.Name), v.DType)
		}
	}
	return nil
}

// elements gives count elements of data, from start.
func elements(t schemas.DType, data []byte, start, count int) []byte {
	size := t.Size()
	return data[start*size : (start+count)*size]
}
