// Package isolation holds only tests. They demand that a device which sends odd
// records, or a minority whose clocks are wrong, harms no other device. Each runs
// pipeline.Run on a fake clock, and a seed fixes what the devices send.
//
//	go test ./pipeline/internal/isolation -run OneDevice -v   # prints what each kind of record costs
//	STREAMER_SEED=2 go test ./pipeline/internal/isolation -run OneDevice
//	STREAMER_SCHEDULES=2000 go test ./pipeline/internal/isolation -run WrongClocks
package isolation
