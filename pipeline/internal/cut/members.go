package cut

// members lists the clients that count in the open round.
type members struct {
	goal    int
	clients IDs
	index   index
	// resends has the IDs to remember, which not every update gives.
	resends IDs
}

// firstRoom bounds what is set aside for a goal that may never be reached.
const firstRoom = 1 << 14

func newMembers(goal int) members {
	m := members{goal: goal}
	m.makeRoom(min(goal, firstRoom))
	return m
}

func (m *members) len() int { return m.index.added }

func (m *members) has(client ID) bool {
	return m.index.has(client, func(number int) bool { return m.clients.at(number) == client })
}

func (m *members) add(client ID) {
	if len(m.clients) == cap(m.clients) {
		m.makeRoom(max(min(4*m.len(), m.goal), m.len()+1))
	}
	m.clients = m.clients.With(client)
	m.index.add(client)
}

func (m *members) remember(resend ID) {
	if len(m.resends) == cap(m.resends) {
		m.resends = m.resends.withRoom(cap(m.clients) / idSize)
	}
	m.resends = m.resends.With(resend)
}

func (m *members) makeRoom(count int) {
	m.clients = m.clients.withRoom(count)
	m.index.reset(count)
	m.index.addAll(m.clients)
}

// close gives the IDs to remember, and readies for a round of about the same size.
func (m *members) close() IDs {
	count, room, resends := m.len(), cap(m.clients)/idSize, m.resends
	m.clients, m.resends = m.clients[:0], nil
	if count < room/8 {
		m.makeRoom(2 * count)
	} else {
		m.index.reset(room)
	}
	return resends
}
