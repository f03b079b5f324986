// Package conformance holds Streamer to results recorded from Flower and
// TensorFlow Federated. It has only tests; interop/conformance/run records
// their data.
package conformance
