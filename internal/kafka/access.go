package kafka

// Access is what Streamer's own packages may know of a public type that reads topics.
type Access struct {
	Client *Client
	Topics []string
	// Beside gives a value of that type for another topic, which shares the client.
	Beside func(topic string) any
}

// Handle is embedded in such a type, to which it adds nothing that is exported.
type Handle struct{ access Access }

// NewHandle hides an Access.
func NewHandle(access Access) Handle { return Handle{access} }

func (h Handle) reveal() Access { return h.access }

// AccessOf finds the Handle that a value embeds.
func AccessOf(value any) (access Access, found bool) {
	holder, found := value.(interface{ reveal() Access })
	if !found {
		return Access{}, false
	}
	return holder.reveal(), true
}
