package cell

// Layout is how a file writes its cells. It travels with each record of the file,
// so that a row's meaning needs no other row.
type Layout struct {
	// Untyped says that the format has no types, so a text may be a number or a list.
	Untyped bool `json:"untyped,omitempty"`
	// Decimal is "point" or "comma", and DateOrder is "dmy" or "mdy". Each is empty
	// if neither the file nor the settings that it was read with show it.
	Decimal   string `json:"decimal,omitempty"`
	DateOrder string `json:"date_order,omitempty"`
	// Decimals has the columns whose decimal mark is not Decimal, by the file's names.
	Decimals map[string]string `json:"decimals,omitempty"`
	// Days says that a number in the time column counts a spreadsheet's days.
	Days bool `json:"days,omitempty"`
}
