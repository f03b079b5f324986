package xla

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/schemas"
)

// maxStepBytes bounds one tensor of a step, so that sizes cannot overflow.
const maxStepBytes = 16 << 30

const wantedSignature = "(model..., gradient..., state..., step, round) -> (model..., state...)"

// signature is the arguments of a step's main function.
type signature struct {
	model, gradient, state []schemas.Spec
	step, round            schemas.Spec
}

var (
	stringsAndComments = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|//.*`)
	mainFunction       = regexp.MustCompile(`func\.func\s+(?:public\s+)?@main\s*\(`)
	tensorPattern      = regexp.MustCompile(`^\s*(?:%[\w.$-]+\s*:\s*)?tensor<((?:\d+x)*)(\w+)>`)
)

func readSignature(module string) (signature, error) {
	module = stringsAndComments.ReplaceAllString(module, "")
	found := mainFunction.FindStringIndex(module)
	if found == nil {
		return signature{}, errors.New("it is not StableHLO text with a function @main")
	}
	arguments, rest, err := readTypes("argument", module[found[1]:])
	if err != nil {
		return signature{}, err
	}
	rest = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(rest), "->"))
	rest, listed := strings.CutPrefix(rest, "(")
	if !listed {
		only, _, _ := strings.Cut(rest, "{")
		rest = only + ")"
	}
	results, _, err := readTypes("result", rest)
	if err != nil {
		return signature{}, err
	}
	return arrange(arguments, results)
}

// readTypes reads a list up to its closing parenthesis, and gives what follows.
func readTypes(role, text string) (types []schemas.Spec, rest string, err error) {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case depth == 0 && (c == ',' || c == ')'):
			if item := strings.TrimSpace(text[start:i]); item != "" {
				spec, ok := readType(item)
				if !ok {
					return nil, "", fmt.Errorf("%s %d of @main (%.60s) is not a tensor of floats or integers with a fixed shape, of at most %d GiB",
						role, len(types), strings.Join(strings.Fields(item), " "), maxStepBytes>>30)
				}
				types = append(types, spec)
			}
			start = i + 1
			if c == ')' {
				return types, text[start:], nil
			}
		case strings.ContainsRune("([{", c):
			depth++
		case strings.ContainsRune(")]}", c):
			depth--
		}
	}
	return nil, "", errors.New("it ends within the signature of @main")
}

func readType(text string) (spec schemas.Spec, ok bool) {
	match := tensorPattern.FindStringSubmatch(text)
	if match == nil {
		return spec, false
	}
	for dtype, name := range elementNames {
		if name == match[2] {
			spec.DType = dtype
		}
	}
	bytes := float64(spec.DType.Size())
	for dimension := range strings.FieldsFuncSeq(match[1], func(c rune) bool { return c == 'x' }) {
		size, err := strconv.Atoi(dimension)
		bytes *= float64(max(size, 1))
		if err != nil || bytes > maxStepBytes {
			return spec, false
		}
		spec.Shape = append(spec.Shape, size)
	}
	return spec, spec.DType.Valid()
}

func arrange(arguments, results []schemas.Spec) (signature, error) {
	variables := len(arguments) - len(results) - 2
	if variables < 1 || variables > len(results) {
		return signature{}, fmt.Errorf("@main has %d arguments and %d results, which cannot be %s; JAX drops unused arguments unless jit has keep_unused=True",
			len(arguments), len(results), wantedSignature)
	}
	last := len(arguments) - 1
	s := signature{
		model: arguments[:variables], gradient: arguments[variables : 2*variables], state: arguments[2*variables : last-1],
		step: arguments[last-1], round: arguments[last],
	}
	misfit := func(role string, i int, got schemas.Spec, wanted string) error {
		return fmt.Errorf("%s %d of @main is %s, but must be %s to fit %s", role, i, typeOf(got), wanted, wantedSignature)
	}
	for i, counter := range []schemas.Spec{s.step, s.round} {
		if len(counter.Shape) > 0 || (counter.DType != schemas.Int32 && counter.DType != schemas.Int64) {
			return signature{}, misfit("argument", last-1+i, counter, "tensor<i32> or tensor<i64>")
		}
	}
	for i, gradient := range s.gradient {
		if !gradient.DType.IsFloat() || !slices.Equal(gradient.Shape, s.model[i].Shape) {
			return signature{}, misfit("argument", variables+i, gradient, "floats in the shape of "+typeOf(s.model[i]))
		}
	}
	for i, wanted := range slices.Concat(s.model, s.state) {
		if typeOf(results[i]) != typeOf(wanted) {
			return signature{}, misfit("result", i, results[i], typeOf(wanted))
		}
	}
	return s, nil
}

func typeOf(spec schemas.Spec) string { return tensorType(spec.DType, spec.Shape...) }
