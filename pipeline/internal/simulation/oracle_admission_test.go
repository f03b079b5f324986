package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// admission is the oracle of who counts. Timing decides how far a round reads
// and which partition goes first, so it takes those from the ledger, and then
// demands the right fate for every row in between.
type admission struct {
	*world
	// previous is the newest entry with cursors, and lastRound that of the newest round.
	previous, lastRound *entry
	rules               pipeline.Rounds
	// tally counts the rejections since the newest round that was cut.
	tally map[string]int
	// members are the updates that this term's progress has admitted to the open round.
	// They also wait, for the sake of a later term.
	members []row
	// closed is the newest round for which every update is late.
	closed int64
	// remembered lists the resend keys of each recent round.
	remembered [][]string
	// rememberFor is that of the newest round that was cut, which a rollback keeps.
	rememberFor int
	waiting     []row
	// parts holds the offsets of each unfinished message's chunks, by part.
	parts map[*message]map[int]int64
	// recorded is the same as the ledger tells it.
	recorded map[setName]chunkSet
	// joined holds the same for whole messages, by the record that completed them.
	joined map[position]map[int]int64
	// skippedRows lists the rows of the whole records that were skipped.
	skippedRows []row
	// readBy is the entry that first read each record.
	readBy  map[position]*entry
	account *account
}

func newAdmission(w *world) *admission {
	return &admission{
		world: w, previous: w.ledger.rounds[0], lastRound: w.ledger.rounds[0], tally: map[string]int{}, account: newAccount(w),
		parts: map[*message]map[int]int64{}, recorded: map[setName]chunkSet{}, joined: map[position]map[int]int64{},
		readBy: map[position]*entry{},
	}
}

type row struct {
	update
	at position
	// needs is the lowest offset that its value was read from.
	needs   int64
	arrived time.Time
	// turn is its place, from 1, among the waiting updates that an entry took.
	turn int
	// memberOf is the last round that progress had admitted it to, or 0.
	memberOf int64
}

func (r row) waited() bool { return r.turn > 0 }

// waitsFor is the round at whose opening a waiting update is judged.
func (r row) waitsFor() int64 { return cmp.Or(r.memberOf, r.round) }

// audit is one entry's claims, which are crossed off as they are justified.
type audit struct {
	*entry
	admitted, waiters map[position]bool
	rejected          map[position]schemas.Reason
}

// next checks an entry, and gives the updates that count if it is a round.
func (a *admission) next(e *entry) (counted []row) {
	a.giveUp(e)
	switch {
	case e.Kind == "claim":
		a.claim(e)
		return nil
	case e.Kind == "notice":
		return nil
	case e.isProgress():
		a.counts["progress"]++
		a.rules = e.settings.rounds
		a.members = a.checkFates(e)
		a.previous = e
		return nil
	case e.Cause == "rollback", e.Cause == "reshape":
		a.require(len(e.Admitted) == 0 && slices.Equal(e.Resume.Cursors, a.previous.Resume.Cursors), "rollback %d moved the cursors", e.Round)
		a.closed = e.Round
	default:
		a.rules = e.settings.rounds
		a.rememberFor = int(a.rules.RememberIDs)
		counted = a.checkFates(e)
		a.checkClosing(e, counted)
		if e.hasExpired() {
			counted = nil
		}
		if a.rules.Mode == "sync" {
			a.closed = e.Round
		}
	}
	var keys []string
	for _, r := range counted {
		keys = append(keys, a.resendKey(r.update))
	}
	a.remembered = append(a.remembered, keys)
	a.remembered = a.remembered[max(0, len(a.remembered)-a.rememberFor):]
	a.previous, a.lastRound, a.members = e, e, nil
	return counted
}

// claim begins a term, and reports whether the log is read again. That must happen
// when the settings have changed since progress that came before any round.
func (a *admission) claim(e *entry) (again bool) {
	a.members = nil
	before, after := a.previous.settings, e.settings
	before.untilEnd, before.skipDeleted = after.untilEnd, after.skipDeleted
	early := e.Round == 0 && a.previous.isProgress()
	if e.Resume.Cursors == nil {
		a.require(!early || before.rounds == after.rounds, "a claim keeps what was judged before round 1 under other settings")
		return false
	}
	a.require(early && before != after, "%v has the log read again for no cause", e)
	for _, cursor := range e.Resume.Cursors {
		a.require(cursor.Row == 0 && cursor.Offset <= e.deleted[cursor.Partition] && !a.previous.cursor(cursor.Partition).before(cursor),
			"%v has the log read again from %v", e, cursor)
	}
	a.counts["log read again"]++
	// What retention has removed is not read again, and waits to be rejected.
	gone := slices.DeleteFunc(a.waiting, func(r row) bool { return r.at.Offset >= e.cursor(r.at.Partition).Offset })
	readBy, budget := a.readBy, a.account
	*a = *newAdmission(a.world)
	a.previous, a.waiting, a.readBy, a.account = e, gone, readBy, budget
	return true
}

func (a *admission) newAudit(e *entry) *audit {
	claims := &audit{entry: e, admitted: map[position]bool{}, waiters: map[position]bool{}, rejected: map[position]schemas.Reason{}}
	for _, at := range e.admitted() {
		a.require(!claims.admitted[at], "%v admits %v twice", e, at)
		claims.admitted[at] = true
	}
	a.require(!e.isProgress() || len(claims.admitted) == 0, "%v lists updates as admitted", e)
	if e.isProgress() && a.previous.isProgress() {
		a.counts["progress after progress"]++
	}
	for _, w := range e.newWaiters() {
		a.require(!claims.admitted[w.at] && !claims.waiters[w.at], "%v lists %v twice", e, w.at)
		if e.isProgress() && w.round == e.open() {
			claims.admitted[w.at] = true
		} else {
			claims.waiters[w.at] = true
		}
	}
	for _, r := range e.rejections {
		a.tally[string(r.Reason)]++
		if a.plan.windows && r.Reason == schemas.ReasonExpired {
			// This stands for a range of records, and may come once for each window.
			continue
		}
		at := position{r.Index, r.Offset, int64(r.Row)}
		a.require(claims.rejected[at] == "", "%v rejects %v twice: as %s and as %s (%s)", e, at, claims.rejected[at], r.Reason, r.Detail)
		claims.rejected[at] = r.Reason
		if a.plan.windows {
			a.counts["row rejected as "+string(r.Reason)]++
		} else {
			a.counts["rejected as "+string(r.Reason)]++
		}
	}
	a.require(maps.Equal(a.tally, e.Rejected), "%v counts the rejections %v, but stored %v before its commit", e, e.Rejected, a.tally)
	if !e.isProgress() {
		clear(a.tally)
	}
	return claims
}

// checkFates gives the updates that count in the open round so far.
func (a *admission) checkFates(e *entry) (counted []row) {
	claims := a.newAudit(e)
	read := a.read(claims)
	if a.mayCutAgain(e) && (!e.isProgress() || e.Waiting.Taken > 0) {
		a.members = nil
	}
	rows := append(a.takeWaiters(e, len(read) > 0), read...)
	if e.isProgress() {
		counted = a.members
	}
	for _, r := range rows {
		if claims.admitted[r.at] {
			counted = append(counted, r)
		}
	}
	if a.plan.oddFirst && e.isProgress() && e.open() == 1 {
		a.checkHeld(claims, rows)
		return counted
	}
	winners := map[string]row{}
	for _, r := range counted {
		_, twice := winners[r.client]
		a.require(!twice, "client %s counts twice in round %d", r.client, e.open())
		winners[r.client] = r
	}
	a.addWaiters(e, rows)
	for _, r := range rows {
		if slices.ContainsFunc(a.members, r.is) {
			a.demand(claims, r, admitted)
			continue
		}
		allowed := a.allowedFates(e, r, winners, rows)
		if a.plan.secure && slices.Contains(allowed, admitted) {
			allowed = append(allowed, a.helpersObjections(e, r)...)
		}
		if r.client == oddClient && e.open() == 1 {
			// Another update of its own may have counted for a while.
			allowed = append(allowed, schemas.ReasonDuplicate)
		}
		if r.waited() && e.lost.lacks(r) {
			// It may have been read again just before it was deleted.
			allowed = append(allowed, schemas.ReasonExpired)
		}
		overtaken := r.waited() && a.mayBeOvertaken(e, r.at.Partition, r.needs)
		if overtaken {
			allowed = append(allowed, schemas.ReasonExpired)
		}
		switch fate := a.demand(claims, r, allowed...); {
		case overtaken && fate == schemas.ReasonExpired && !e.deleted.lacks(r):
			a.counts["update that was overtaken"]++
		case r.waited() && fate == admitted && e.deleted.lacks(r) && !e.lost.lacks(r):
			a.counts["update that counted from its copy"]++
		case r.memberOf > 0 && fate == schemas.ReasonExpired:
			a.counts["member that expired"]++
		case r.memberOf > 0:
			a.counts["member judged again"]++
		case fate == schemas.ReasonEarly && len(allowed) > 1 && a.waitingAhead(e) < a.rules.MaxWaiting:
			a.counts["update beyond its client's share"]++
		}
	}
	a.checkNothingLeft(claims)
	for i := range counted {
		// They come before all that a later entry reads.
		counted[i].turn = 1
	}
	return counted
}

// mayCutAgain reports whether a term may judge the members of a round again, once it has a schema.
func (a *admission) mayCutAgain(e *entry) bool {
	return e.open() == 1 && a.plan.initial == nil && (a.plan.oddFirst || a.plan.workers > 0)
}

// checkHeld is for progress that may list updates which are only held. The round's own entry
// shows their fates, so here they must only have one, and not by the odd device's schema.
func (a *admission) checkHeld(claims *audit, rows []row) {
	a.addWaiters(claims.entry, rows)
	for _, r := range rows {
		fate := a.crossOff(claims, r.at)
		a.require(fate != schemas.ReasonSchema || r.client == oddClient, "%v rejects %+v for its schema", claims, r)
		if fate == admitted && r.client == oddClient {
			a.counts["odd update before the schema"]++
		}
	}
	a.checkNothingLeft(claims)
}

// mayBeOvertaken allows the loss of a record only after more than two rounds and a fortieth of the retention.
// Any deletion may show that records last less long than the source says.
func (a *admission) mayBeOvertaken(e *entry, partition int32, offset int64) bool {
	read := a.readBy[position{partition, offset, 0}]
	longAgo := len(e.deleted) > 0 || (a.plan.kept > 0 && e.Time.Sub(read.Time) >= a.plan.kept/40)
	return e.open()-1-read.Round > 2 && longAgo
}

func (r row) is(other row) bool { return r.at == other.at }

func (a *admission) addWaiters(e *entry, rows []row) {
	for _, w := range e.newWaiters() {
		i := slices.IndexFunc(rows, func(r row) bool { return r.at == w.at })
		a.require(i >= 0, "%v lets %v wait, which it did not read", e, w.at)
		r := rows[i]
		if w.round == e.open() {
			r.memberOf = w.round
		}
		a.require(w.round == r.waitsFor(), "%v lets %+v wait for round %d", e, r, w.round)
		a.waiting = append(a.waiting, r)
		a.require(r.memberOf > 0 || countAhead(a.waiting, r.client) <= a.share(), "%v lets more than its share of client %s wait", e, r.client)
	}
}

// share is how many updates one client may have waiting.
func (a *admission) share() int { return (a.rules.MaxWaiting + 1) / 2 }

// countAhead counts those of a client's waiting updates that were sent ahead of their round.
func countAhead(rows []row, client string) (count int) {
	for _, r := range rows {
		if r.client == client && r.memberOf == 0 {
			count++
		}
	}
	return count
}

// waitingAhead counts the updates that wait for a later round than the open one.
func (a *admission) waitingAhead(e *entry) int {
	return len(slices.DeleteFunc(slices.Clone(a.waiting), func(r row) bool { return r.waitsFor() <= e.open() }))
}

// mayLackRoom reports whether a client's next update may be refused a place to wait.
// Those that the entry has taken are still a part of its share.
func (a *admission) mayLackRoom(e *entry, client string, rows []row) bool {
	taken := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.waited() })
	return a.waitingAhead(e) >= a.rules.MaxWaiting || countAhead(a.waiting, client)+countAhead(taken, client) >= a.share()
}

// demand crosses off a row's fate, which must be one of those allowed.
func (a *admission) demand(claims *audit, r row, allowed ...schemas.Reason) schemas.Reason {
	fate := a.crossOff(claims, r.at)
	a.require(slices.Contains(allowed, fate), "in %v, %+v is %s, and should be %v", claims, r, fate, allowed)
	return fate
}

func (a *admission) checkNothingLeft(claims *audit) {
	a.require(len(claims.admitted)+len(claims.rejected) == 0,
		"%v admits %v and rejects %v, which it did not read", claims, claims.admitted, claims.rejected)
}

// The fates of a row, beside the reasons that schemas names.
const (
	capped   schemas.Reason = "capped"
	admitted schemas.Reason = "admitted"
	waiting  schemas.Reason = "waiting"
)

func (a *admission) crossOff(claims *audit, at position) schemas.Reason {
	var fates []schemas.Reason
	if claims.admitted[at] {
		fates = append(fates, admitted)
	}
	if claims.waiters[at] {
		fates = append(fates, waiting)
	}
	if reason, found := claims.rejected[at]; found {
		fates = append(fates, reason)
	}
	a.require(len(fates) == 1, "%v read %v, whose fates are %v", claims, at, fates)
	delete(claims.admitted, at)
	delete(claims.rejected, at)
	return fates[0]
}

func (a *admission) allowedFates(e *entry, r row, winners map[string]row, rows []row) []schemas.Reason {
	only := func(fates ...schemas.Reason) []schemas.Reason { return fates }
	open := e.open()
	key, old := a.resendKey(r.update), r.round != 0 && r.round < open
	switch {
	case r.flaw == schemas.ReasonMalformed || r.flaw == schemas.ReasonBadWeight:
		return only(r.flaw)
	case r.round > open+a.rules.MaxAhead:
		return only(schemas.ReasonEarly)
	case r.round > open && a.mayLackRoom(e, r.client, rows):
		return only(waiting, schemas.ReasonEarly)
	case r.round > open:
		return only(waiting)
	case key != "" && slices.Contains(slices.Concat(a.remembered...), key):
		return only(schemas.ReasonDuplicate)
	case old && (a.rules.Mode == "sync" || r.round <= a.closed):
		return only(schemas.ReasonLate)
	case old && open-r.round > min(a.rules.MaxStaleness, int64(len(a.remembered))):
		return only(schemas.ReasonStale)
	}
	own := a.ownFate(e, r)
	winner, found := winners[r.client]
	switch {
	case !found || winner.at == r.at || certainlyFirst(r, winner):
		return only(own)
	case certainlyFirst(winner, r):
		return only(schemas.ReasonDuplicate)
	default:
		return only(schemas.ReasonDuplicate, own)
	}
}

// ownFate is that of a row which is in time, and repeats no other.
func (a *admission) ownFate(e *entry, r row) schemas.Reason {
	switch {
	case a.account.atCap(e.settings, r.client), e.settings.period > 0 && a.account.periods.atCap(e.settings, r):
		return capped
	case a.account.rests(e.settings, r.client):
		a.counts["rest for correlated noise"]++
		return schemas.ReasonResting
	case a.plan.secure:
		return a.maskedFate(r)
	case a.plan.fixed > 0 && len(r.values) != a.sizeAfter(e.open()-1):
		a.counts["update with other variables"]++
		// Names are compared first, and then each variable is checked in turn.
		if hasSameNames := min(len(r.values), a.sizeAfter(e.open()-1)) > a.plan.fixed; hasSameNames && r.flaw != "" {
			return r.flaw
		}
		return schemas.ReasonSchema
	case r.flaw == "", a.plan.private && (r.flaw == schemas.ReasonNonFinite || r.hasTextForValue()):
		return admitted
	default:
		return r.flaw
	}
}

func certainlyFirst(a, b row) bool {
	switch {
	case a.waited() != b.waited():
		return a.waited()
	case a.memberOf > 0 || b.memberOf > 0:
		return a.turn < b.turn
	default:
		return a.at.Partition == b.at.Partition && a.at.before(b.at)
	}
}

func (a *admission) resendKey(u update) string {
	switch {
	case u.id != "":
		return u.client + " " + u.id
	case a.rules.Mode == "async" && u.round != 0:
		return fmt.Sprint(u.client, " round ", u.round)
	default:
		return ""
	}
}

// takeWaiters removes the waiting updates that an entry took: the oldest of those
// whose round has come, and all of them before any new record. Progress leaves its
// term's members where they are.
func (a *admission) takeWaiters(e *entry, readOn bool) (taken []row) {
	a.waiting = slices.DeleteFunc(a.waiting, func(r row) bool {
		if r.waitsFor() > e.open() || (e.isProgress() && slices.ContainsFunc(a.members, r.is)) {
			return false
		}
		if len(taken) == e.Waiting.Taken {
			a.require(!readOn && e.Cause == "goal", "%v passed over %+v, which waited for it", e, r)
			return false
		}
		r.turn = len(taken) + 1
		taken = append(taken, r)
		return true
	})
	a.require(len(taken) == e.Waiting.Taken, "%v took %d waiting updates of %d", e, e.Waiting.Taken, len(taken))
	a.counts["update that waited"] += len(taken)
	return taken
}

// read lists the rows between the previous cursors and a round's.
func (a *admission) read(claims *audit) (rows []row) {
	for index, records := range a.fleet.log {
		partition := int32(index)
		from, to := a.previous.cursor(partition), claims.cursor(partition)
		a.require(!to.before(from), "%v moved back from %v to %v", claims, from, to)
		for offset := from.Offset; (position{partition, offset, 0}).before(to); offset++ {
			r, resumed := records[offset], offset == from.Offset && from.Row > 0
			// A repeat arrives with its chunk, so no set expires between them.
			if offset == 0 || records[offset-1].message != r.message || records[offset-1].part != r.part {
				a.expire(claims, partition)
			}
			whole := position{partition, offset, 0}
			a.readBy[whole] = cmp.Or(a.readBy[whole], claims.entry)
			if a.wasSkipped(claims.entry, whole) {
				a.skip(r, whole, resumed)
				continue
			}
			if r.part > 0 && !resumed && !a.completes(r, whole) {
				continue
			}
			needs := offset
			for _, chunk := range a.joined[whole] {
				needs = min(needs, chunk)
			}
			// Rows that an earlier round read have their own fates.
			unread := whole
			if offset == from.Offset {
				unread.Row = from.Row
			}
			tooOld := needs < claims.deleted[partition] || a.mayBeOvertaken(claims.entry, partition, needs)
			if r.part > 0 && tooOld && claims.rejected[unread] == schemas.ReasonIncomplete {
				a.counts["value that lost a chunk"]++
				delete(claims.rejected, unread)
				continue
			}
			for i, u := range r.rows {
				if at := (position{partition, offset, int64(i)}); !at.before(from) && at.before(to) {
					rows = append(rows, row{update: u, at: at, needs: needs, arrived: r.arrived})
				}
			}
		}
		a.expire(claims, partition)
	}
	a.checkUnfinished(claims.entry)
	return rows
}

func (a *admission) completes(r record, at position) bool {
	if a.parts[r.message] == nil {
		a.parts[r.message] = map[int]int64{}
	}
	parts := a.parts[r.message]
	if _, repeated := parts[r.part]; !repeated {
		parts[r.part] = at.Offset
	}
	if len(parts) < r.chunks {
		return false
	}
	a.counts["joined value"]++
	a.joined[at] = parts
	delete(a.parts, r.message)
	return true
}

func (a *admission) skip(r record, at position, resumed bool) {
	switch {
	case r.part == 0:
		for i, u := range r.rows {
			a.skippedRows = append(a.skippedRows, row{update: u, at: position{at.Partition, at.Offset, int64(i)}})
		}
	case resumed:
		// Its chunks stay on record until they are given up on.
		a.parts[r.message] = a.joined[at]
	}
}

// wasSkipped reports whether a round's writer warned that it passed over a
// record. Every other record must have a fate.
func (a *admission) wasSkipped(e *entry, at position) bool {
	if !slices.ContainsFunc(e.skipped, func(s skip) bool { return s.covers(at) }) {
		return false
	}
	a.require(e.settings.skipDeleted, "%v skipped %v without skip_deleted", e, at)
	a.require(at.Offset < e.deleted[at.Partition], "%v skipped %v, which was not deleted", e, at)
	a.counts["skipped record"]++
	return true
}

// expire drops the unfinished messages that a round rejected at their newest chunk.
func (a *admission) expire(claims *audit, partition int32) {
	for at, reason := range claims.rejected {
		if reason != schemas.ReasonIncomplete || at.Partition != partition {
			continue
		}
		r := a.fleet.log[partition][at.Offset]
		if offset, held := a.parts[r.message][r.part]; held && offset == at.Offset {
			a.require(claims.Time.Sub(r.arrived) > a.plan.incompleteAfter-time.Millisecond, "%v gave up on %v too soon", claims, at)
			delete(a.parts, r.message)
			delete(claims.rejected, at)
		}
	}
}

func (a *admission) checkUnfinished(e *entry) {
	var want, got []string
	for m, parts := range a.parts {
		if len(parts) < m.chunks {
			want = append(want, fmt.Sprint(parts))
		}
	}
	for _, name := range e.Unfinished.Done {
		_, known := a.recorded[name]
		a.require(known, "%v is done with %v, which the ledger lacks", e, name)
		delete(a.recorded, name)
	}
	for _, set := range e.Unfinished.Heard {
		offsets := maps.Clone(set.Offsets)
		for part, offset := range a.recorded[set.setName].Offsets {
			_, repeated := offsets[part]
			a.require(!repeated, "%v records chunk %d of %v again", e, part, set.setName)
			offsets[part] = offset
		}
		a.recorded[set.setName] = chunkSet{set.Count, offsets}
	}
	for _, set := range a.recorded {
		// A round may close between the rows of a joined value, whose set then stays.
		if len(set.Offsets) < set.Count {
			got = append(got, fmt.Sprint(set.Offsets))
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	a.require(slices.Equal(want, got), "after %v the unfinished chunks are %v, not %v", e, got, want)
}

func (a *admission) checkClosing(e *entry, counted []row) {
	n, rules := len(counted), a.rules
	fits := map[string]bool{
		"goal":      n == rules.Goal,
		"deadline":  n >= rules.Min && n < rules.Goal && rules.Deadline > 0,
		"end":       n >= rules.Min && n < rules.Goal && e.settings.untilEnd,
		"abandoned": n > 0 && n < rules.Min && rules.OnShortfall == "abandon" && (rules.Deadline > 0 || e.settings.untilEnd),
	}
	a.require(fits[e.Cause], "round %d closed by %q with %d updates under %+v", e.Round, e.Cause, n, rules)
	if e.Cause == "goal" || e.settings.untilEnd {
		return
	}
	opened := slices.MinFunc(counted, func(x, y row) int { return x.arrived.Compare(y.arrived) }).arrived
	if opened.Before(a.lastRound.Time) {
		opened = a.lastRound.Time
	}
	// The ledger's times are cut to milliseconds.
	deadline := opened.Add(rules.Deadline - time.Millisecond)
	a.require(!e.Time.Before(deadline), "round %d closed before its deadline", e.Round)
	for partition, records := range a.fleet.log {
		unread := records[e.cursor(int32(partition)).Offset:]
		a.require(len(unread) == 0 || !unread[0].arrived.Before(deadline), "round %d left out a record of partition %d that came before its deadline", e.Round, partition)
	}
}
