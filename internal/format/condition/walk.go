package condition

import "slices"

// Node is an Expression or a Condition.
type Node interface{ parts() []Node }

func nodes[T Node](list []T) []Node {
	parts := make([]Node, len(list))
	for i, part := range list {
		parts[i] = part
	}
	return parts
}

func (*Column) parts() []Node           { return nil }
func (*constant) parts() []Node         { return nil }
func (n *named) parts() []Node          { return []Node{n.column, n.otherwise} }
func (f *function) parts() []Node       { return nodes(f.arguments) }
func (t *Test) parts() []Node           { return []Node{t.Column} }
func (t *computedTest) parts() []Node   { return []Node{t.value} }
func (c *comparison) parts() []Node     { return []Node{c.left, c.right} }
func (w *wordTest) parts() []Node       { return []Node{w.text, w.value} }
func (t *textComparison) parts() []Node { return []Node{t.column} }
func (e *either) parts() []Node         { return []Node{e.column, e.with, e.without} }
func (all All) parts() []Node           { return nodes(all) }
func (some anyOf) parts() []Node        { return nodes(some) }
func (n not) parts() []Node             { return []Node{n.Condition} }

func (a arithmetic) parts() (parts []Node) {
	for _, t := range a {
		parts = append(append(parts, t.operand), nodes(t.joins)...)
	}
	return parts
}

// Find lists the nodes of a type in a tree. One that is shared appears more than once.
func Find[T Node](tree Node) (found []T) {
	if node, matches := tree.(T); matches {
		found = append(found, node)
	}
	for _, part := range tree.parts() {
		found = append(found, Find[T](part)...)
	}
	return found
}

// Spellings are the columns of which a record needs one, for an operand to have a
// value: a or a/b for the a of a/b. The first is the operand itself.
type Spellings []*Column

func (s Spellings) in(row Row) bool { return slices.ContainsFunc(s, row.Has) }

// Reads lists the operands that are meant as columns.
func Reads(tree Node) (reads []Spellings) {
	switch node := tree.(type) {
	case *Column:
		return []Spellings{{node}}
	case *named:
		return orSpelled(Reads(node.otherwise), node.column)
	case *either:
		return orSpelled(Reads(node.without), node.column)
	case *wordTest:
		if !node.text.Accepts.orders() {
			return Reads(node.text)
		}
	case arithmetic:
		for at, t := range node {
			reads = append(reads, orSpelled(Reads(t.operand), node.joinsOver(at)...)...)
		}
		return reads
	}
	for _, part := range tree.parts() {
		reads = append(reads, Reads(part)...)
	}
	return reads
}

func orSpelled(reads []Spellings, others ...*Column) []Spellings {
	for i := range reads {
		reads[i] = append(reads[i], others...)
	}
	return reads
}

// joinsOver lists the joined names that hold a term.
func (a arithmetic) joinsOver(at int) (over []*Column) {
	for first := max(at-maxJoined, 0); first <= at; first++ {
		for i, join := range a[first].joins {
			if first+i+1 >= at {
				over = append(over, join)
			}
		}
	}
	return over
}
