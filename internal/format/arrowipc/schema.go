package arrowipc

import "unicode/utf8"

// The keys of Streamer's own metadata in a schema.
const (
	// StampKey has what a record says of the file that it came from.
	StampKey = "streamer.stamp"
	// MappedKey, which earlier releases wrote, says that the columns have been renamed
	// already. Doing it twice would be wrong if a user's name is a reserved one.
	MappedKey = "streamer.mapped"
	// ConfigKey and UpdatesKey are a release's, and say how to train from it.
	ConfigKey, UpdatesKey = "streamer.config", "streamer.updates"
	// SecureKey is in the releases of a pipeline that takes only masked updates.
	SecureKey = "streamer.secure"
	// PartialKey and SyncKey are a release's, and say which variables an update may leave out.
	PartialKey, SyncKey = "streamer.partial", "streamer.sync"
	// LoRAKey and AdapterKey are a release's, and say how LoRA factors are combined and scaled.
	LoRAKey, AdapterKey = "streamer.lora", "streamer.adapter"
)

// Schema describes the columns of a stream. It holds no part of the input.
type Schema struct {
	Fields []*Field
	// Pandas is the JSON that pandas stores about its frame, if any.
	Pandas string
	// Mapped is set if the metadata has MappedKey.
	Mapped bool
	// Stamp is the metadata under StampKey.
	Stamp string
	// These are the metadata under their keys.
	Config, Updates, Sync, LoRA, Adapter string
	// Secure and Partial are set if the metadata has their keys.
	Secure, Partial bool
	// Size is the length of the schema's message.
	Size int
	// Derived is for the caller to keep what it works out from the schema. It
	// lasts as long as the Reader remembers the schema.
	Derived any

	plan         plan
	dictionaries map[int]*dictionary
	fieldCount   int
}

type dictionary struct {
	index  int // among the schema's dictionaries
	values *Field
	plan   plan
}

// plan lists fields in the order of a batch's nodes, with the place of each
// one's Array. Siblings get adjacent places, and the columns come first.
type plan []step

type step struct {
	field             *Field
	place, firstChild int
	// The array must hold perParent values for each one of the parent's.
	parent, perParent int
}

func makePlan(columns []*Field) plan {
	var steps plan
	free := len(columns)
	var add func(fields []*Field, first, parent, perParent int)
	add = func(fields []*Field, first, parent, perParent int) {
		for i, field := range fields {
			firstChild := free
			free += len(field.Children)
			steps = append(steps, step{field, first + i, firstChild, parent, perParent})
			perValue := field.listSize
			if field.Kind == Struct {
				perValue = 1
			}
			add(field.Children, firstChild, first+i, perValue)
		}
	}
	add(columns, 0, 0, 0)
	return steps
}

// Flatbuffer tables can be shared, so that a small message could describe a
// huge tree. Parsing therefore spends an allowance that follows its size.
const (
	allowancePerByte = 4
	fieldCharge      = 96
	pairCharge       = 16
)

type schemaParser struct {
	*flatbuffer
	schema    *Schema
	allowance int
}

func parseSchema(m *message) (*Schema, error) {
	if len(m.bytes) > maxSchemaSize {
		return nil, tooLarge("the schema takes %d bytes; the limit is %d", len(m.bytes), maxSchemaSize)
	}
	if m.int16(m.header, 0, 0) != 0 {
		return nil, malformed("the Arrow stream is big-endian; write it little-endian")
	}
	schema := &Schema{Size: len(m.bytes), Pandas: string(m.lookUp(m.header, 2, "pandas")), dictionaries: map[int]*dictionary{}}
	schema.Mapped = len(m.lookUp(m.header, 2, MappedKey)) > 0
	schema.Secure = len(m.lookUp(m.header, 2, SecureKey)) > 0
	schema.Stamp = string(m.lookUp(m.header, 2, StampKey))
	schema.Config, schema.Updates = string(m.lookUp(m.header, 2, ConfigKey)), string(m.lookUp(m.header, 2, UpdatesKey))
	schema.Partial, schema.Sync = len(m.lookUp(m.header, 2, PartialKey)) > 0, string(m.lookUp(m.header, 2, SyncKey))
	schema.LoRA, schema.Adapter = string(m.lookUp(m.header, 2, LoRAKey)), string(m.lookUp(m.header, 2, AdapterKey))
	parser := schemaParser{&m.flatbuffer, schema, 64<<10 + allowancePerByte*len(m.bytes)}
	fields, err := parser.fields(m.header, 1, 1)
	if m.damaged {
		return nil, malformed("the Arrow schema is damaged")
	}
	if err != nil {
		return nil, err
	}
	schema.Fields, schema.plan = fields, makePlan(fields)
	return schema, nil
}

func (p *schemaParser) spend(amount int) error {
	p.allowance -= amount
	if p.allowance < 0 {
		return tooLarge("the schema repeats its parts, and describes far more than its %d bytes hold", len(p.bytes))
	}
	return nil
}

func (p *schemaParser) fields(parent table, index, depth int) ([]*Field, error) {
	first, count := p.vector(parent, index, 4)
	if count > 0 && depth > MaxDepth {
		return nil, tooLarge("columns nest more than %d deep", MaxDepth)
	}
	p.schema.fieldCount += count
	if p.schema.fieldCount > maxFields {
		return nil, tooLarge("the schema has more than %d columns and nested fields", maxFields)
	}
	if err := p.spend(count * fieldCharge); err != nil {
		return nil, err
	}
	fields := make([]*Field, count)
	for i := range fields {
		var err error
		if fields[i], err = p.field(p.tableVia(first+4*i), depth); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func (p *schemaParser) field(t table, depth int) (*Field, error) {
	name := string(p.inline(t, 0, 1))
	if !utf8.ValidString(name) {
		return nil, malformed("the column name %s is not UTF-8", Quote(name))
	}
	number := p.uint8(t, 2)
	if number == typeUnion {
		return nil, unsuitable("column %s is a union; give it one type", Quote(name))
	}
	field, sound := p.readType(number, p.table(t, 3))
	if !sound {
		return nil, malformed("column %s has an unknown or damaged Arrow type", Quote(name))
	}
	field.Name = name
	err := p.spend(len(name))
	if err != nil {
		return nil, err
	}
	if err = p.metadata(t, &field); err != nil {
		return nil, err
	}
	if field.Children, err = p.fields(t, 5, depth+1); err != nil {
		return nil, err
	}
	if !field.hasSoundChildren() {
		return nil, malformed("column %s has the wrong children for a %s", Quote(name), field.TypeName)
	}
	if encoding := p.table(t, 4); !encoding.absent() {
		return p.encoded(&field, encoding)
	}
	return &field, nil
}

func (f *Field) hasSoundChildren() bool {
	switch {
	case f.IsList():
		return len(f.Children) == 1
	case f.Kind == RunEnd:
		return len(f.Children) == 2 && f.Children[0].Kind == Int
	default:
		return f.Kind == Struct || len(f.Children) == 0
	}
}

func (p *schemaParser) metadata(t table, field *Field) error {
	first, count := p.vector(t, 6, 4)
	for i := range count {
		pair := p.tableVia(first + 4*i)
		value := p.inline(pair, 1, 1)
		if err := p.spend(pairCharge + len(value)); err != nil {
			return err
		}
		switch string(p.inline(pair, 0, 1)) {
		case "ARROW:extension:name":
			field.Extension = string(value)
		case "ARROW:extension:metadata":
			field.extensionMetadata = string(value)
		case "shape":
			field.shape = string(value)
		case "dtype":
			field.dtype = string(value)
		}
	}
	if field.Extension == Period {
		field.frequency = frequencyOf(field.extensionMetadata)
	}
	return nil
}

// encoded makes the field of the indexes into a dictionary of values.
func (p *schemaParser) encoded(values *Field, encoding table) (*Field, error) {
	index, sound := Field{Kind: Int, Width: 4}, true
	if t := p.table(encoding, 1); !t.absent() {
		index, sound = p.readType(typeInt, t)
	}
	if !sound {
		return nil, malformed("column %s has a damaged dictionary index type", Quote(values.Name))
	}
	id := p.int64(encoding, 0)
	entry := p.schema.dictionaries[id]
	if entry == nil {
		entry = &dictionary{len(p.schema.dictionaries), values, makePlan([]*Field{values})}
		p.schema.dictionaries[id] = entry
	} else if len(values.Children) > 0 || len(entry.plan) > 1 || entry.values.TypeName != values.TypeName {
		// Sharing nested values would let a schema double at every level.
		return nil, malformed("column %s shares a dictionary that is nested or of another type", Quote(values.Name))
	}
	return &Field{
		Name: values.Name, TypeName: "dictionary", Kind: Dictionary,
		Width: index.Width, unsignedIndex: index.Kind == Uint, dictionary: entry,
	}, nil
}

// schemaCache remembers parsed schemas by their bytes, within a bound.
type schemaCache struct {
	lastBytes string
	last      *Schema
	all       map[string]cachedSchema
	size      int
}

type cachedSchema struct {
	bytes  string
	schema *Schema
}

const (
	maxCachedSchemas = 256
	maxCachedBytes   = 1 << 20
)

func (c *schemaCache) get(m *message) (*Schema, error) {
	if c.lastBytes == string(m.bytes) {
		return c.last, nil
	}
	entry, found := c.all[string(m.bytes)]
	if !found {
		schema, err := parseSchema(m)
		if err != nil {
			return nil, err
		}
		c.size += schema.Size
		if c.all == nil || len(c.all) == maxCachedSchemas || c.size > maxCachedBytes {
			c.all, c.size = map[string]cachedSchema{}, schema.Size
		}
		entry = cachedSchema{string(m.bytes), schema}
		c.all[entry.bytes] = entry
	}
	c.lastBytes, c.last = entry.bytes, entry.schema
	return c.last, nil
}
