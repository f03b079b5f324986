package main

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/processtest"
	"github.com/fedstreamer/streamer/schemas"
)

// elsewhere is the same pipeline on a machine with an empty disk.
func (p crashProject) elsewhere() crashProject {
	config, err := os.ReadFile(p.config)
	require.NoError(p.t, err)
	other := *p.project
	other.dir = p.t.TempDir()
	other.config = other.write("streamer.yaml", config)
	return crashProject{&other, p.client}
}

// ownerAndStandby has released round 1, and read one update of round 2.
func ownerAndStandby(t *testing.T) (here, there crashProject, owner, standby server) {
	here = newCrashProject(t)
	owner = here.serve()
	here.send(1, 2, 6, 1)
	here.awaitRound(1)
	there = here.elsewhere()
	standby = there.serve()
	here.awaitRead(owner)
	return here, there, owner, standby
}

// roundWriters gives the writer of each round entry in the ledger, winning or not.
func (p crashProject) roundWriters() (writers []string) {
	for _, entry := range p.tail("ledger") {
		if entry["kind"] == "round" {
			writers = append(writers, entry["writer"].(string))
		}
	}
	return writers
}

func TestAStandbyReplacesAKilledOwner(t *testing.T) {
	t.Parallel()
	here, there, owner, _ := ownerAndStandby(t)
	owner.kill(t)
	here.send(1, 1, 2, 2, 2)
	there.awaitRound(3)
	there.requireModels("3", "5.5", "8.75")
}

func TestAPausedOwnerCommitsNothingAndStandsDown(t *testing.T) {
	t.Parallel()
	here, there, owner, standby := ownerAndStandby(t)
	processtest.Pause(t, owner.Process)
	// It wakes to find enough updates to close its round.
	here.send(1, 1)
	there.awaitRound(2)
	require.NoError(t, owner.Process.Signal(syscall.SIGCONT))
	owner.log.await(t, "standing down")

	here.send(2, 2, 2)
	there.awaitRound(3)
	there.requireModels("3", "5.5", "8.75")
	writers := here.roundWriters()
	require.Len(t, writers, 3)
	assert.NotContains(t, writers[1:], writers[0])
	assert.Equal(t, []string{"1"}, column(t, here.path("metrics.csv"), "key"))

	// It is a standby now, and fills its own CSV when its turn comes again.
	require.NoError(t, standby.Process.Signal(syscall.SIGTERM))
	require.NoError(t, standby.Wait())
	here.send(0, 0, 0)
	here.awaitRound(4)
	here.requireModels("3", "5.5", "8.75", "10.375")
}

func TestRollbackBesideARunningOwner(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	owner := p.serve()
	p.sendUpdate(0, schemas.ClientUpdate{ClientID: "poisoned", Round: 3}, 1000)
	p.awaitRead(owner)
	before := p.tail("ledger")

	assert.Contains(t, succeed(t, "rollback", p.config, "--to", "1"), "round 3")
	p.awaitRound(3)
	// Round 1's momentum is back too, so the same updates give round 2 again.
	p.send(1, 1, 1)
	p.awaitRound(4)
	p.requireModels("3", "5.5", "3", "5.5")
	assert.Equal(t, before, p.tail("ledger")[:len(before)])
	assert.Contains(t, pick(p.tail("rejects"), "reason"), "late")
}

func TestRollbackIsRefusedOnceTheRoundCannotBeRebuilt(t *testing.T) {
	t.Parallel()
	p := afterTwoRounds(t)
	require.NoError(t, os.Remove(p.path("state/program_state_1")))
	p.deleteTopic("state")
	require.NoError(t, p.client.DeleteBefore(t.Context(), p.name+".updates", 0, 6))
	before := p.tail("ledger")
	assert.Contains(t, fail(t, 1, "rollback", p.config, "--to", "1"), "round 1 can no longer be rebuilt")
	assert.Equal(t, before, p.tail("ledger"))
}
