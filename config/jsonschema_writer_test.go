package config

import (
	"encoding/json"
	"strings"
)

type object = map[string]any

// jsonSchema describes the config file to editors. It is as lenient as Load
// about spellings, and leaves ranges and the rules between keys to Load.
func jsonSchema() ([]byte, error) {
	root := mappingSchema(new(Config).settings())
	root["$schema"], root["title"] = "https://json-schema.org/draft/2020-12/schema", "Streamer config"
	root["type"], root["patternProperties"] = "object", object{"^x-": true}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

func mappingSchema(members []*setting) object {
	properties, required := object{}, []string{}
	for _, s := range members {
		properties[s.key] = s.schema()
		if s.required {
			required = append(required, s.key)
		}
	}
	schema := object{"properties": properties, "additionalProperties": false}
	if len(required) > 0 {
		schema["required"] = required
	}
	return schema
}

func (s *setting) schema() (schema object) {
	item, several := strings.CutPrefix(s.typeName, "list of ")
	switch {
	case s.typeName == "any":
		schema = object{}
	case s.list && s.members == nil:
		schema = object{"type": "array", "items": object{"$ref": "#/properties/release/items"}}
	case s.list:
		items := mappingSchema(s.members)
		items["type"] = "object"
		schema = object{"type": "array", "items": items}
	case s.typeName == "section":
		schema = mappingSchema(s.members)
		if schema["type"] = []string{"object", "null"}; s.optional {
			schema["type"] = []string{"object", "null", "boolean", "string"}
		}
	case item == "text or list":
		text := scalarSchema(anyText.name, nil)
		schema = object{"type": "array", "items": object{"anyOf": []any{text, object{"type": "array", "items": text}}}}
	case several:
		schema = object{"anyOf": []any{scalarSchema(item, nil), object{"type": "array", "items": scalarSchema(item, nil)}}}
	default:
		schema = scalarSchema(s.typeName, s.choices)
	}
	if s.doc != "" {
		schema["description"] = s.doc
	}
	if s.fallback != "" {
		var value any = s.fallback
		// A default that is not a JSON number or boolean stays text.
		_ = json.Unmarshal([]byte(s.fallback), &value)
		schema["default"] = value
	}
	return schema
}

func scalarSchema(typeName string, choices []string) object {
	fromEnvironment := object{"type": "string", "pattern": `\$\{`}
	switch {
	case choices != nil:
		return object{"anyOf": []any{object{"enum": choices}, fromEnvironment}}
	case typeName == boolean.name:
		return object{"type": []string{"boolean", "string"}}
	case typeName == integer[int](0).name:
		return object{"anyOf": []any{object{"type": "integer"}, fromEnvironment}}
	default:
		// YAML 1.1 readers take 1e-5 for text, so numbers may be text too.
		return object{"type": []string{"string", "number"}}
	}
}
