package store_test

import (
	"fmt"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func ExampleRejected() {
	fmt.Println(store.Rejected{
		Reason: schemas.ReasonLate, Detail: "round 3 is closed", ClientID: "phone", Round: 3,
		Partition: sources.Partition{Topic: "updates", Index: 2}, Offset: 70, Row: 1,
	})
	// Output: updates partition 2 offset 70 row 1, from client "phone" for round 3, rejected as late: round 3 is closed
}
