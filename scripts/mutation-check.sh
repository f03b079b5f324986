#!/usr/bin/env bash
# Shows that the simulation and the privacy audit can fail: breaks one safeguard at a time, in an
# overlay that leaves the tree alone, and demands the violation that follows.
# With --patterns it only checks that each mutation still fits the code. Any other
# argument is a regular expression for the names of the mutations to run.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

wanted=${1:-.}
# schedules is the test in package that must catch the mutations, and sound the last to pass without any.
package=./pipeline/internal/simulation
schedules=TestSchedules
sound=

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

die() {
  echo "mutation-check.sh: $*" >&2
  exit 1
}

simulate() { go test "$@" -count=1 -vet=off -run "$schedules" "$package" >"$work/log" 2>&1; }

# replace NAME FILE OLD NEW prints the changed file.
replace() {
  local source
  source=$(<"$2")
  [[ $source == *"$3"* && $source != *"$3"*"$3"* ]] || die "$1: $2 no longer has exactly one: $3"
  printf '%s\n' "${source%%"$3"*}$4${source#*"$3"}"
}

# mutate NAME FILE OLD NEW [FILE OLD NEW]... VIOLATION
mutate() {
  local name=$1 violation=${!#} overlay='' caught
  shift
  while (($# > 1)); do
    replace "$name" "$1" "$2" "$3" >"$work/mutant$#.go"
    overlay+=${overlay:+,}"\"$PWD/$1\": \"$work/mutant$#.go\""
    shift 3
  done
  if [[ $wanted == --patterns || ! $name =~ $wanted ]]; then return; fi
  [[ $sound == "$schedules" ]] || simulate || die "$schedules fails with no mutation: $(head -n 20 "$work/log")"
  sound=$schedules
  echo "{\"Replace\": {$overlay}}" >"$work/overlay.json"
  if simulate -overlay "$work/overlay.json"; then die "$name: NOT CAUGHT"; fi
  caught=$(grep -cE "violation: .*($violation)" "$work/log") || die "$name: it failed in another way: $(head -n 20 "$work/log")"
  echo "$name: caught in $caught tests"
}

mutate "no read-back" pipeline/internal/ledger/log.go \
  'appendErr := l.Store.Append(ctx, data)' \
  'appendErr := l.Store.Append(ctx, data)
   if appendErr == nil {
     winner, next, appendErr = tip.Follow(data, tip.Position)
     return appendErr
   }' \
  'before it had read'

mutate "no deduplication in a round" pipeline/internal/cut/counted.go \
  'c.members.has(c.client)' 'false' \
  'counts twice'

mutate "no deduplication across rounds" pipeline/internal/cut/counted.go \
  'c.book.ids.has(c.resend)' 'false' \
  'is admitted, and should be \[duplicate'

mutate "no deduplication in a window" pipeline/internal/cut/windows_closed.go \
  'counted && earlier != in' 'false && counted && earlier != in' \
  'is admitted, and should be \[duplicate\]'

mutate "no cap on participation" pipeline/internal/cut/checks.go \
  'c.Charge.Admits(u.ClientID)' 'true' \
  'should be \[capped'

mutate "no stop at deleted offsets" pipeline/internal/feed/partitions.go \
  'case offset >= bounds.Start:' 'case true:' \
  'whose fates are \[\]'

mutate "no progress at a clean stop" pipeline/internal/term/run.go \
  't.recordProgress()' 'error(nil)' \
  'did not record what it had read'

mutate "no progress while a round stays open" pipeline/internal/term/term.go \
  't.committer.ProgressDue(t.feed.Cursors())' 'false' \
  'still waiting until .* is recorded'

mutate "no open round in progress" pipeline/internal/cut/counted.go \
  'members.add(waiterAt(at, c.book.round+1))' '' \
  'whose fates are \[\]'

mutate "no copies of what has yet to count" pipeline/internal/term/term.go \
  't.committer.CopyIfDue()' '' \
  'is expired'

mutate "no look at a sink after a failure" pipeline/internal/commit/gate.go \
  'if failed {' 'if false {' \
  'without asking'

mutate "no rejections stored before the commit" pipeline/internal/commit/commit.go \
  $'c.storeRejections()\n\tc.proposed++' 'c.proposed++' \
  'before its commit'

mutate "no wait for the entry before a release" pipeline/internal/commit/commit.go \
  'next.Describe(entry)' \
  'next.Describe(entry)
   if err := c.release(ctx, facts, next); err != nil {
     return err
   }' \
  'released round [0-9]+ before it had read'

mutate "no wait for a commit before the next rejections" pipeline/internal/commit/rejects.go \
  'c.rejects.storing = c.writes.add(' \
  'c.rejects.storing = func(work func(context.Context) error) write {
     stored := c.writes.start(nil, func() { _ = work(c.writes.ctx) })
     return c.writes.add(func(context.Context) error { stored.wait(); return nil })
   }(' \
  'stored rejections before'

mutate "no wait for a release before its checkpoint" pipeline/internal/commit/checkpoint.go \
  'c.queueSave(completed, func() {' \
  '_ = completed
   c.queueSave(nil, func() {
     released = true' \
  'saved round [0-9]+ before|saved a checkpoint before'

schedules=TestSlidingAndAmendedWindows

mutate "no earlier panes read again at a start" pipeline/internal/cut/windows_release.go \
  'w.kept.noteSummarized(&recall.Pane)' \
  'w.kept.setRows(w.kept.find(start), 0, nil)' \
  'but released|the oracle has'

mutate "no window after an empty pane" pipeline/internal/cut/windows_release.go \
  'w.trailing.follow(withRows, c.since)' '' \
  'is never released'

mutate "no amendment of the later windows" pipeline/internal/cut/windows_release.go \
  'w.amendments.spread(pane.Start, c.cause == ledger.LateRows, c.since)' '' \
  'is never amended'

mutate "no count of revisions" pipeline/internal/cut/windows_release.go \
  'c.revision+1, w.now.UnixMilli()' '1, w.now.UnixMilli()' \
  'has the revision'

mutate "no memory of what a window has judged" pipeline/internal/cut/windows_release.go \
  'pane.Judged = ledger.EndsOf(pane.Parts)' '' \
  'again, which was'

mutate "no late rows after a restart" pipeline/internal/cut/windows_amend.go \
  'a.stale[pane.Start] = now' '_ = now' \
  'still wait at the end|is never amended'

schedules=TestDirection

mutate "no block in a round" pipeline/internal/roster/checks.go \
  'len(s.roster.Blocked)+len(s.roster.Unblocked) > 0' 'false' \
  'who is blocked'

mutate "no rest" pipeline/internal/roster/checks.go \
  'why != "" && !ahead' 'false && why != ""' \
  'and rests'

mutate "no limit on tasks" pipeline/internal/roster/decide.go \
  'room > 0 && in.Can' 'in.Can' \
  'and the limit is'

mutate "no end to a task that has counted" pipeline/internal/roster/roster.go \
  '(settled || task' '(false && settled || task' \
  'does not hold|no task left|is not out'

mutate "no ledger position in a plan's version" pipeline/internal/commit/plans.go \
  'return tip.Position + 1' 'return tip.Round + 1' \
  'outranks it'

mutate "no wait for the entry before its plan" pipeline/internal/commit/direction.go \
  'c.writes.add(func(ctx context.Context) error { return c.plans.publish(ctx, versionAt(c.tip), plan) })' \
  'c.writes.start(nil, func() { _ = c.plans.publish(c.writes.ctx, versionAt(c.tip), plan) })' \
  'published a plan before'

mutate "no gate before the stable channel" pipeline/internal/roster/roster.go \
  'result.Verdict == ledger.Passed' 'result.Verdict != ""' \
  'to a sink of stable releases'

mutate "no rollback after a failure" pipeline/internal/direct/promotion.go \
  'return d.history.Roster.RollBack &&' 'return false &&' \
  'before the rollback'

mutate "no evaluation's cost in the open round" pipeline/internal/commit/direction.go \
  'c.Round.Rebase(c.History.Server.Budget)' '' \
  'released ε|does not give the privacy cost|its digest is'

schedules=TestSecureAggregation

mutate "no read-back of an intent" pipeline/internal/ledger/log.go \
  'appendErr := l.Store.Append(ctx, data)' \
  'appendErr := l.Store.Append(ctx, data)
   if appendErr == nil && entry.Kind == Intent {
     winner, next, appendErr = tip.Follow(data, tip.Position)
     return appendErr
   }' \
  'that no intent in the ledger has'

mutate "no record of reports in the helper" helper/history.go \
  'if seen.Get(hash[:]) != nil {' 'if false {' \
  'a report is in the answered batches'

mutate "no record of rounds in the helper" helper/history.go \
  'if b.round <= newest {' 'if false {' \
  'has two answers'

mutate "no charge for a lost intent" pipeline/internal/history/unread.go \
  'h.Server.Budget = budget' '_ = budget' \
  'released ε|should be \[capped'

schedules=TestCorrelatedNoise

# Nothing keeps an earlier round's buffers, so the mutation has to.
mutate "blt: a rollback rewinds the buffers" pipeline/internal/history/budget.go \
  'const statUnit =' \
  'var buffersAfter = map[[2]any][]byte{}
   const statUnit =' \
  pipeline/internal/history/accountant.go \
  'return next.withBudget(budget, p.arithmetic), nil' \
  'buffersAfter[[2]any{budget.Pipeline, entry.Round}] = budget.Account.Buffers()
   return next.withBudget(budget, p.arithmetic), nil' \
  pipeline/internal/history/server.go \
  'if entry.StandsAlone() {' \
  'newest.Account = newest.Account.WithBuffers(buffersAfter[[2]any{newest.Pipeline, entry.Restored.Round}])
   if entry.StandsAlone() {' \
  'deviations of .*outlived a rollback'

mutate "blt: every release has the same draws" executor/privacy/noise.go \
  'b.Part, derive(seed, ' 'b.Part, derive(digest{}, ' \
  "deviations of round [0-9]+'s draw"

mutate "blt: the helper loses its buffers at a restart" helper/budget.go \
  'bytes.Clone(tx.Bucket(metaBucket).Get(buffersKey))' 'bytes.Clone(nil)' \
  'deviations of'

mutate "blt: no rest between releases" executor/privacy/charge.go \
  'return max(c.settings.BLT.MinSeparation-since, 0)' 'return 0' \
  'should be \[resting'

schedules=TestPrivacyPeriods

mutate "period: it never renews" pipeline/internal/history/periods.go \
  'a.start < period.end && period.start < a.end' 'true' \
  'can pay for it|released ε'

mutate "period: it renews at each restart" pipeline/internal/history/periods.go \
  'p.accounts = append(p.accounts, periodAccount{span{a.Start, a.End}, account})' '_ = account' \
  'passes the budget|released ε'

mutate "period: a spent one shows its result" pipeline/internal/history/panes.go \
  'if withheld {' 'if false && withheld {' \
  'is past its budget'

mutate "period: a sliding window is charged to one" pipeline/internal/history/period_round.go \
  'p.spans = append(p.spans, period)' 'p.spans = []span{period}' \
  'passes the budget|released ε'

schedules=TestFineTuning

mutate "tuning: a checkpoint forgets the steps that a variable missed" executor/training/state.go \
  'held.missed > 0' 'false' \
  'the oracle has'

mutate "tuning: a worker's products are lost" executor/training/divisible.go \
  'f.loadProducts(&in, tree["products"], s.products)' '' \
  'the oracle has|differs from the ledger'

mutate "tuning: an index may repeat" internal/format/compact/compact.go \
  'case int(index) <= previous:' 'case int(index) < previous:' \
  'does not fit vector|should be \[schema'

package=./internal/testkit/privacyaudit
schedules=TestAudit

mutate "privacy: half the noise" executor/privacy/noise.go \
  'multiplier := s.NoiseMultiplier / math.Sqrt(share)' 'multiplier := s.NoiseMultiplier / 2 / math.Sqrt(share)' \
  'leaks more'

# The file's reader and the pipeline each guard against this.
mutate "privacy: one cell decides a column's decimal mark" internal/format/userfiles/csv_layout.go \
  'if columns.Private {' \
  'if columns.Private {
     for _, p := range picks {
       if marks, _, _ := marksOf(sample, p.from); marks == spelling.Comma {
         c.layout.Decimal = "comma"
       }
     }' \
  internal/format/reading/reading.go \
  'layout = cell.Layout{Untyped: layout.Untyped}' '' \
  'odd cell leaks more'
