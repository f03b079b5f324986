package admit

// roll lists who counts in the open round.
type roll struct {
	goal    int
	clients IDs
	index   index
	// resends has the IDs to remember, which not every update gives.
	resends IDs
}

// firstRoom bounds what is set aside for a goal that may never be reached.
const firstRoom = 1 << 14

func newRoll(goal int) roll {
	r := roll{goal: goal}
	r.makeRoom(min(goal, firstRoom))
	return r
}

func (r *roll) len() int { return r.index.added }

func (r *roll) has(client ID) bool {
	return r.index.has(client, func(number int) bool { return r.clients.at(number) == client })
}

func (r *roll) add(client ID) {
	if len(r.clients) == cap(r.clients) {
		r.makeRoom(max(min(4*r.len(), r.goal), r.len()+1))
	}
	r.clients = r.clients.With(client)
	r.index.add(client)
}

func (r *roll) remember(resend ID) {
	if len(r.resends) == cap(r.resends) {
		r.resends = r.resends.withRoom(cap(r.clients) / idSize)
	}
	r.resends = r.resends.With(resend)
}

func (r *roll) makeRoom(count int) {
	r.clients = r.clients.withRoom(count)
	r.index.reset(count)
	r.index.addAll(r.clients)
}

// close gives the IDs to remember, and readies for a round of about the same size.
func (r *roll) close() IDs {
	count, room, resends := r.len(), cap(r.clients)/idSize, r.resends
	r.clients, r.resends = r.clients[:0], nil
	if count < room/8 {
		r.makeRoom(2 * count)
	} else {
		r.index.reset(room)
	}
	return resends
}
