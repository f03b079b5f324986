// Package largevalues only has tests: values above Kafka's record limit, from a
// device through the pipeline to its releases and checkpoints.
package largevalues
