package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckRefusesRowsWhereTheyMakeNoSense(t *testing.T) {
	for item, want := range map[string]string{
		"topic: {name: r, format: avro}":                                                                               "topic.format: avro needs records: rows",
		"topic: {name: r, partitions: 2}":                                                                              "topic.partitions: needs records: rows",
		"topic: {name: r, registry: {url: 'http://r'}}":                                                                "topic.registry: needs records: rows",
		"topic: {name: r, records: rows, registry: {url: 'http://r'}}":                                                 "topic.registry: needs format: avro",
		"topic: {name: r, records: rows, format: avro}":                                                                "avro needs a Schema Registry",
		"topic: {name: r, records: rows}, only: 'stats/*'":                                                             "matches no query's table",
		"topic: {name: p.model, records: rows}":                                                                        "give the rows another topic",
		"topic: {name: r, records: rows, format: avro, registry: {url: 'http://r', username: u}}":                      "topic.registry.username: needs a password",
		"topic: {name: r, records: rows, format: avro, registry: {url: 'http://r', username: u, password_file: none}}": "topic.registry.password_file: ",
	} {
		c, err := load(t, windowed, "name=p", "release=[{"+item+"}]")
		if err == nil {
			_, err = c.Check()
		}
		assert.ErrorContains(t, err, want, item)
	}
	_, err := load(t, windowed, "rounds.amend_for=1h", "release=[{topic: {name: r, records: rows}, every: 2}]")
	assert.ErrorContains(t, err, "would skip amendments")
	_, err = load(t, minimal, "release=[{topic: {name: r, records: rows}}]")
	assert.ErrorContains(t, err, "the results of queries, and there are none")
	_, err = load(t, minimal, "evaluation={goal: 2, release: [{topic: {name: r, records: rows}}]}")
	assert.ErrorContains(t, err, "the results of queries, and there are none")
}

func TestTheFormatAndRegistryThatATopicImplies(t *testing.T) {
	c := mustLoad(t, windowed, "source.registry.url=http://r",
		"release=[{topic: {name: a}}, {topic: {name: b, records: rows}}, {topic: {name: c, records: rows, format: avro}}]")
	assert.Equal(t, "arrow", c.releases[0].Format)
	assert.Equal(t, "json", c.releases[1].Format)
	reach, err := c.registryOf(c.releases[2])
	require.NoError(t, err)
	assert.NotNil(t, reach)
}
