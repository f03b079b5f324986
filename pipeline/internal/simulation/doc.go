// Package simulation holds only tests. They run pipeline.Run on a fake clock,
// while a seeded scheduler decides when each read and write happens and how it
// fails, and then check the outcome against an oracle that shares no logic with
// the pipeline.
//
//	go test ./pipeline/internal/simulation -run 'Schedules/^17$'   # one seed
//	STREAMER_SCHEDULES=10000 go test ./pipeline/internal/simulation -v -run Schedules
//	STREAMER_SCHEDULES=500 go test ./pipeline/internal/simulation -v -run Workers
//	STREAMER_SCHEDULES=2000 go test ./pipeline/internal/simulation -v -run Direction
//	STREAMER_SCHEDULES=2000 go test ./pipeline/internal/simulation -v -run Sliding
//	STREAMER_SCHEDULES=1000 go test ./pipeline/internal/simulation -v -run Secure
//	STREAMER_SCHEDULES=1000 go test ./pipeline/internal/simulation -v -run Correlated
//	STREAMER_SCHEDULES=1000 go test ./pipeline/internal/simulation -v -run FineTuning
//	STREAMER_SCHEDULES=1000 go test ./pipeline/internal/simulation -v -run Periods
//	STREAMER_SCHEDULES=1000 go test ./pipeline/internal/simulation -v -run Reshapes
//
// A seed fixes every choice of the scheduler. Go still picks at random when a
// select has several cases ready, so a failure may need -count to show again.
//
// To add a kind of process, start it with world.launch and route its I/O through
// process.read and process.write. To add events, add an actor to newWorld.
package simulation
