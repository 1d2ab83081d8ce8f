package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	victimDir = "HANSE_TEST_VICTIM"
	// Each of the writers keeps only its last stepsKept steps.
	writers, stepsKept = 4, 200
)

func countKey(writer int) string      { return fmt.Sprint("count/", writer) }
func stepKey(writer, step int) string { return fmt.Sprintf("step/%d/%09d", writer, step) }

// stepValue is now and then large, and every other time so large as to make a flush.
func stepValue(step int) []byte {
	size := step * 7919 % 9000
	if step%97 == 0 {
		size += []int{largeValue, bulk}[step%2]
	}
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(step), byte(step >> 8)}).Read(value)
	return value
}

// takeSteps prints each step that the store has acknowledged.
func takeSteps(s *Store, writer, count int) {
	for range count {
		var step int
		err := s.Update(func(tx *Tx) error {
			last, err := OrZero(Load[int](tx, countKey(writer)))
			if err != nil {
				return err
			}
			step = last + 1
			set := []func(string, []byte, time.Duration){tx.SetFor, tx.Archive}[writer%2]
			set(stepKey(writer, step), stepValue(step), 0)
			tx.Delete(stepKey(writer, step-stepsKept))
			return tx.Save(countKey(writer), step)
		})
		if err != nil {
			panic(err)
		}
		fmt.Println(writer, step)
	}
}

// beVictim opens, writes, collects garbage and closes, until it is killed.
func beVictim(t *testing.T, dir string) {
	for {
		s, err := Open(dir, quiet)
		require.NoError(t, err)
		var writing sync.WaitGroup
		count := 1 << rand.IntN(11)
		for writer := range writers {
			writing.Go(func() { takeSteps(s, writer, count) })
		}
		require.NoError(t, s.collectGarbage(t.Context(), 0.01))
		writing.Wait()
		require.NoError(t, s.Close())
	}
}

// killVictim raises each writer's last acknowledged step.
func killVictim(t *testing.T, dir string, acknowledged []int) {
	var printed bytes.Buffer
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimDir+"="+dir)
	victim.Stdout, victim.Stderr = &printed, &printed
	require.NoError(t, victim.Start())
	time.Sleep(rand.N(400 * time.Millisecond)) // Any instant will do.
	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	for line := range strings.Lines(printed.String()) {
		var writer, step int
		_, err := fmt.Sscan(line, &writer, &step)
		require.NoError(t, err, printed.String())
		acknowledged[writer] = max(acknowledged[writer], step)
	}
}

func requireSteps(t *testing.T, s *Store, writer, acknowledged int) {
	last, err := OrZero(Load[int](s, countKey(writer)))
	require.NoError(t, err)
	require.GreaterOrEqual(t, last, acknowledged)
	step := max(last-stepsKept, 0)
	require.NoError(t, s.Scan(fmt.Sprint("step/", writer), "", func(key string, value []byte) error {
		step++
		require.Equal(t, stepKey(writer, step), key)
		require.True(t, bytes.Equal(stepValue(step), value), key)
		return nil
	}))
	require.Equal(t, last, step)
}

// HANSE_TEST_SEEDS=50 kills more.
func TestAKillAtAnyInstantLosesNoAcknowledgedWrite(t *testing.T) {
	if dir := os.Getenv(victimDir); dir != "" {
		beVictim(t, dir)
	}
	t.Parallel()
	rounds := 1
	_, _ = fmt.Sscan(os.Getenv("HANSE_TEST_SEEDS"), &rounds)
	dir, acknowledged := t.TempDir(), make([]int, writers)
	for range rounds {
		// A later victim may die while it recovers from the one before.
		for range 3 {
			killVictim(t, dir, acknowledged)
		}
		s, err := Open(dir, quiet)
		require.NoError(t, err)
		for writer, step := range acknowledged {
			requireSteps(t, s, writer, step)
		}
		require.NoError(t, s.Close())
	}
	t.Log("acknowledged steps:", acknowledged)
}

func TestAPanicInAnUpdateEndsTheProcessEvenIfItsCallerRecovers(t *testing.T) {
	if dir := os.Getenv(victimDir); dir != "" {
		s := openIn(t, dir)
		for range quietAfter {
			require.NoError(t, s.AwaitWrites())
		}
		// The writer's own goroutine hands it back just after its last answer.
		s.returnWriter(<-s.idleWriter)
		defer func() { _ = recover() }()
		_ = s.Update(func(*Tx) error { panic("a fault") })
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimDir+"="+t.TempDir(), "GOTRACEBACK=single")
	printed, err := victim.CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, "(?s)panic: a fault.*updateAlone", string(printed))
}
