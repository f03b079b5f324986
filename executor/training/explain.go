package training

import "github.com/fedstreamer/streamer/executor"

var _ executor.Explainer = (*form)(nil)

func (f *form) Explain(tell func(client []byte, treatment string)) { f.tell = tell }

// explain tells how an update that has just been counted was bounded.
func (f *form) explain(s *summary, client []byte, zeroed, clipped tally) {
	if zeroed.beyond > 0 {
		f.tell(client, "zeroed")
	}
	if clipped.beyond > 0 {
		f.tell(client, "clipped")
	}
	if f.rule.aggregator != nil {
		s.senders = append(s.senders, string(client))
	}
}
