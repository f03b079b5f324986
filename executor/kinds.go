package executor

// A form or reduction says what more it can do by implementing these. The kinds
// that workers need are in divisible.go.

// Tabular is a Form that reads measurements and not models. Its updates come
// from a tabular schemas.Decoder, and one may hold many rows. The result must not
// depend on how rows are cut into updates, and a rejected update is offered again
// row by row.
type Tabular interface {
	Form
	Tabular()
}

// Explainer is a Form that can tell which updates it did not take as they were,
// so that a replay can compare two rules update by update.
type Explainer interface {
	Form
	// Explain is called before the form's only fold begins. The fold then calls
	// tell, on its driver's goroutine, with words such as "clipped".
	Explain(tell func(client []byte, treatment string))
}

// ScaledSum is a Reduction of width 1 whose Accumulate adds Scale times each
// float element to the total. A backend may do that in its own way.
type ScaledSum interface {
	Reduction
	// IsScaledSum only marks the type.
	IsScaledSum()
}
