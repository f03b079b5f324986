package arrowipc

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// mapStep leads to a map's value under a key, or else to a struct's member.
type mapStep struct {
	key, folded string
	member      int
}

// IsMap reports whether the field is a map: a list of structs of a key and a value.
func (f *Field) IsMap() bool {
	return f.TypeName == "map" && f.Children[0].Kind == Struct && len(f.Children[0].Children) == 2
}

// Entry gives the column of what a map holds under a path of keys and members, joined
// by "/". It is null in a row that lacks a key. Names match as those of columns do.
func (c Column) Entry(path string) (_ Column, found bool) {
	c.Name += "/" + path
	for more := true; more; {
		field, whole := c.Field.Decoded(), path
		var step mapStep
		step.key, path, more = strings.Cut(whole, "/")
		switch {
		case field.IsMap():
			c.Field = field.Children[0].Children[1]
			if value := c.Field.Decoded(); value.Kind != Struct && !value.IsMap() {
				step.key, more = whole, false
			}
			step.folded = spelling.Fold(step.key)
		case field.Kind == Struct:
			if step.member = field.memberNamed(step.key); step.member < 0 {
				return c, false
			}
			c.Field = field.Children[step.member]
		default:
			return c, false
		}
		c.steps = append(slices.Clip(c.steps), step)
	}
	return c, true
}

func (f *Field) memberNamed(name string) int {
	if exact := slices.IndexFunc(f.Children, func(member *Field) bool { return member.Name == name }); exact >= 0 {
		return exact
	}
	return slices.IndexFunc(f.Children, func(member *Field) bool { return spelling.Fold(member.Name) == spelling.Fold(name) })
}

// follow takes a value that Resolve found, and gives one as that does.
func (a *Array) follow(i int, steps []mapStep) (_ *Array, _ int, err error) {
	for n := 0; n < len(steps) && a != nil; n++ {
		if a.Field.Kind == Struct {
			a, i, err = a.Children[steps[n].member].Resolve(i)
		} else {
			a, i, err = a.lookUp(i, &steps[n])
		}
	}
	return a, i, err
}

const (
	maxMapEntries = 1 << 14
	// maxFoldedKey is the most bytes in a key that may be a respelling.
	maxFoldedKey = 256
)

// lookUp finds a key in map i. One that is exact comes before a respelling.
func (a *Array) lookUp(i int, step *mapStep) (*Array, int, error) {
	start, count, err := a.Items(i)
	if err != nil {
		return nil, 0, err
	}
	if count > maxMapEntries {
		return nil, 0, tooLarge("a map has more than %d entries", maxMapEntries)
	}
	keys, values := &a.Children[0].Children[0], &a.Children[0].Children[1]
	for _, exact := range []bool{true, false} {
		for entry := start; entry < start+count; entry++ {
			key, err := keys.keyText(entry)
			if err != nil {
				return nil, 0, err
			}
			if string(key) == step.key || (!exact && len(key) <= maxFoldedKey && spelling.Fold(string(key)) == step.folded) {
				return values.Resolve(entry)
			}
		}
	}
	return nil, 0, nil
}

func (a *Array) keyText(i int) ([]byte, error) {
	a, i, err := a.Resolve(i)
	switch {
	case a == nil:
		return nil, err
	case a.Field.IsBytes():
		return a.Bytes(i)
	case a.Field.Kind == Int:
		return strconv.AppendInt(nil, a.Int(i), 10), nil
	case a.Field.Kind == Uint:
		return strconv.AppendUint(nil, uint64(a.Int(i)), 10), nil
	default:
		return nil, unsuitable("its map has keys that are neither text nor integers")
	}
}
