package contract_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// A goroutine that outlives a test fails it in a bubble, and otherwise fails goleak in TestMain.

var errSource = errors.New("the source failed")

type sourceFunc = func(context.Context, *rxlock.Hold) rxgo.Observable

// newRepeatingProducer returns a producer that emits value until its context ends.
func newRepeatingProducer(value any) rxgo.Producer {
	return func(ctx context.Context, next chan<- rxgo.Item) {
		for ctx.Err() == nil {
			rxgo.Of(value).SendContext(ctx, next)
		}
	}
}

func newRepeater(value any) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{newRepeatingProducer(value)})
}

// repeatHold is a source whose items are the hold of their term.
func repeatHold(_ context.Context, h *rxlock.Hold) rxgo.Observable { return newRepeater(h) }

func observe(ctx context.Context, observable rxgo.Observable) <-chan rxgo.Item {
	return observable.Observe(rxgo.WithContext(ctx))
}

func mustReceiveHold(env *testenv.Env, items <-chan rxgo.Item) *rxlock.Hold {
	env.Helper()
	item := testenv.MustReceive(env, items)
	require.NoError(env, item.E)
	return item.V.(*rxlock.Hold)
}

// requireOnlyError asserts that items yields one error that matches expected and is then closed. It
// returns that error.
func requireOnlyError(env *testenv.Env, items <-chan rxgo.Item, expected error) error {
	env.Helper()
	remaining := testenv.MustDrain(env, items)
	require.Len(env, remaining, 1)
	require.ErrorIs(env, remaining[0].E, expected)
	return remaining[0].E
}

func TestWhileLeadingSubscribesInEachTerm(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		rival := env.MustConnect("rival").Mutex(electionPath)
		rivalHold := env.MustHold(rival)
		lock := env.MustConnect("candidate").Mutex(electionPath)
		ctx, cancel := env.NewCancelContext()
		items := observe(ctx, rxlock.WhileLeading(lock, repeatHold))
		env.WaitForChildCount(electionPath, 2)
		env.MustRelease(rivalHold)

		first := mustReceiveHold(env, items)
		require.Greater(env, first.Token(), rivalHold.Token())
		env.DeleteFirstChild(electionPath)
		env.RequireEnded(first, rxlock.ErrLost)
		second := mustReceiveHold(env, items)
		require.Greater(env, second.Token(), first.Token())

		cancel()
		testenv.MustDrain(env, items)
		env.RequireEnded(second, rxlock.ErrReleased)
		env.MustHoldAndRelease(rival)
	})
}

func TestWhileLeadingDropsTheItemOfAnEndedTerm(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var logs testenv.LogBuffer
		lock := env.MustConnect("candidate", logs.WithLogger()).Mutex(electionPath)
		items := observe(env.Ctx, rxlock.WhileLeading(lock, repeatHold))
		hold := mustReceiveHold(env, items)
		for range 50 {
			env.Sleep(time.Second) // the next item waits for the observer
			env.Server.Expire("candidate")
			env.RequireEnded(hold, rxlock.ErrLost)
			previousToken := hold.Token()
			hold = mustReceiveHold(env, items)
			require.Greater(env, hold.Token(), previousToken)
		}
		require.NotContains(env, logs.String(), "the work failed")
	})
}

func TestWhileLeadingYieldsWhileItsObserverIsBlocked(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		lock := env.MustConnect("candidate").Mutex(electionPath, rxlock.WithCancelOnRevoke())
		items := observe(env.Ctx, rxlock.WhileLeading(lock, repeatHold))
		mustReceiveHold(env, items)

		rival := env.MustConnect("rival").Mutex(electionPath)
		attempt := env.MustEnqueue(rival)
		require.NoError(env, rival.RequestRevoke(env.Ctx))
		rivalHold := env.RequireGranted(attempt)
		env.MustRelease(rivalHold)
		require.Greater(env, mustReceiveHold(env, items).Token(), rivalHold.Token())
	})
}

func TestWhileLeadingLeavesTheItemsOfAChannelToTheNextTerm(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		messages := make(chan rxgo.Item, 1)
		items := observe(env.Ctx, rxlock.WhileLeading(env.MustConnect("candidate").Mutex(electionPath),
			func(context.Context, *rxlock.Hold) rxgo.Observable { return rxgo.FromChannel(messages) }))
		env.WaitForChildCount(electionPath, 1)
		heal := env.Server.Partition("candidate")
		env.Sleep(2 * testenv.SessionTimeout)

		messages <- rxgo.Of("message")
		env.Sleep(testenv.SettleTime)
		require.Len(env, messages, 1)
		heal()
		require.Equal(env, "message", testenv.MustReceive(env, items).V)
	})
}

func TestWhileLeadingIgnoresHowTheSourceOfAnEndedTermEnds(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for _, lastItems := range [][]rxgo.Item{nil, {rxgo.Error(errSource)}} {
			items := observe(env.Ctx, rxlock.WhileLeading(env.MustConnect("candidate").Mutex(fmt.Sprint("/", len(lastItems))),
				func(_ context.Context, h *rxlock.Hold) rxgo.Observable {
					termItems := make(chan rxgo.Item, 2)
					termItems <- rxgo.Of(h)
					context.AfterFunc(h.Context(), func() {
						defer close(termItems)
						for _, item := range lastItems {
							termItems <- item
						}
					})
					return rxgo.FromChannel(termItems)
				}))
			for range 10 {
				hold := mustReceiveHold(env, items)
				env.Server.Expire("candidate")
				env.RequireEnded(hold, rxlock.ErrLost)
			}
		}
	})
}

func TestWhileLeadingReleasesBeforeItEnds(t *testing.T) {
	for name, test := range map[string]struct {
		source          sourceFunc
		expectedValues  []any
		expectedErr     error // nil if only the message identifies it
		expectedMessage string
	}{
		"the source completes": {
			source:         func(context.Context, *rxlock.Hold) rxgo.Observable { return rxgo.Just(1, 2)() },
			expectedValues: []any{1, 2},
		},
		"an error item": {
			source:         func(context.Context, *rxlock.Hold) rxgo.Observable { return rxgo.Just(1, errSource, 2)() },
			expectedValues: []any{1}, expectedErr: errSource, expectedMessage: errSource.Error(),
		},
		"a panic": {
			source:          func(context.Context, *rxlock.Hold) rxgo.Observable { panic("no broker") },
			expectedMessage: `(?s)panicked: no broker.*observables_test\.go`,
		},
		"a nil observable": {
			source:      func(context.Context, *rxlock.Hold) rxgo.Observable { return nil },
			expectedErr: rxlock.ErrInvalidArgument, expectedMessage: "returned nil",
		},
		"a nil source": {expectedErr: rxlock.ErrInvalidArgument, expectedMessage: "is nil"},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				lock := env.MustConnect("candidate").Mutex(electionPath)
				items := observe(env.Ctx, rxlock.WhileLeading(lock, test.source))
				for _, expected := range test.expectedValues {
					require.Equal(env, rxgo.Of(expected), testenv.MustReceive(env, items))
				}
				if test.expectedMessage != "" {
					err := testenv.MustReceive(env, items).E
					require.Empty(env, env.GetContenders(lock))
					require.Regexp(env, test.expectedMessage, err.Error())
					require.True(env, test.expectedErr == nil || errors.Is(err, test.expectedErr), "got %v", err)
				}
				require.Empty(env, testenv.MustDrain(env, items))
				require.Empty(env, env.GetContenders(lock))
			})
		})
	}
}

func TestWhileLeadingReportsAFailedWait(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("candidate")
		env.MustHold(env.MustConnect("rival").Mutex(electionPath))
		for lock, expected := range map[*rxlock.Lock]error{
			nil:                      rxlock.ErrInvalidArgument,
			client.Mutex("relative"): rxlock.ErrInvalidPath,
			client.Mutex(electionPath, rxlock.WithMaxWait(time.Second)): rxlock.ErrBusy,
		} {
			err := requireOnlyError(env, observe(env.Ctx, rxlock.WhileLeading(lock, repeatHold)), expected)
			require.ErrorIs(env, err, rxlock.ErrNotAcquired)
		}
	})
}

func TestWhileLeadingEndsWithItsClient(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("candidate")
		leader := rxlock.WhileLeading(client.Mutex(electionPath), repeatHold).Observe()
		mustReceiveHold(env, leader)
		waiter := rxlock.WhileLeading(client.Mutex(electionPath), repeatHold).Observe()
		abandoned := rxlock.WhileLeading(client.Mutex("/other"), repeatHold).Observe()
		mustReceiveHold(env, abandoned)

		require.NoError(env, client.Close())
		require.NotErrorIs(env, requireOnlyError(env, leader, rxlock.ErrClosed), rxlock.ErrNotAcquired)
		require.ErrorIs(env, requireOnlyError(env, waiter, rxlock.ErrClosed), rxlock.ErrNotAcquired)
		env.Sleep(time.Second)
		require.Empty(env, testenv.MustDrain(env, abandoned))
	})
}

func TestWhileLeadingCampaignsForEachObserver(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		lock := env.MustConnect("candidate").Mutex(electionPath)
		observable := rxlock.WhileLeading(lock, repeatHold)
		env.Sleep(testenv.SettleTime)
		require.Empty(env, env.GetContenders(lock))

		ctx, cancel := env.NewCancelContext()
		first := mustReceiveHold(env, observe(ctx, observable))
		items := observable.Observe(rxgo.WithContext(env.Ctx), rxgo.WithBufferedChannel(1))
		env.Sleep(testenv.SettleTime)
		require.Empty(env, items)
		cancel()
		require.Greater(env, mustReceiveHold(env, items).Token(), first.Token())
		require.ErrorIs(env, first.Check(), rxlock.ErrReleased)
	})
}

func TestWhileLeadingRecordsItsCallerAndSurvivesMaxHold(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("candidate")
		items := observe(env.Ctx, rxlock.WhileLeading(client.Mutex(electionPath, rxlock.WithMaxHold(time.Second)), repeatHold))
		first := mustReceiveHold(env, items)
		require.Contains(env, client.Snapshot()[0].Holds[0].Caller, "observables_test.go:")
		env.RequireEnded(first, rxlock.ErrMaxHoldExceeded)
		require.Greater(env, mustReceiveHold(env, items).Token(), first.Token())
	})
}

// A pipelineRun is the state that the steps of TestPipelineIsCanceledAtEveryStep share.
type pipelineRun struct {
	*testenv.Env
	rivalHold     *rxlock.Hold
	observable    rxgo.Observable
	observerCtx   context.Context
	items         <-chan rxgo.Item
	sourceAllowed chan struct{} // each call of the source waits until it is closed
	heal          func()
}

func TestPipelineIsCanceledAtEveryStep(t *testing.T) {
	steps := []struct {
		name string
		run  func(*pipelineRun)
	}{
		{"observed", func(r *pipelineRun) { r.items = observe(r.observerCtx, r.observable) }},
		{"queued", func(r *pipelineRun) { r.WaitForChildCount(electionPath, 2) }},
		{"predecessor released", func(r *pipelineRun) { r.rivalHold.Unlock() }},
		{"source called", func(r *pipelineRun) { r.Sleep(time.Second) }},
		{"source returned", func(r *pipelineRun) { close(r.sourceAllowed) }},
		{"item pending", func(r *pipelineRun) { r.Sleep(time.Second) }},
		{"item received", func(r *pipelineRun) { mustReceiveHold(r.Env, r.items) }},
		{"partitioned", func(r *pipelineRun) { r.heal = r.Server.Partition("candidate") }},
		{"lost", func(r *pipelineRun) { r.Sleep(2 * testenv.SessionTimeout) }},
		{"healed", func(r *pipelineRun) { r.heal() }},
		{"next term", func(r *pipelineRun) { r.WaitForChildCount(electionPath, 1) }},
	}
	for form, wrap := range map[string]func(rxgo.Observable) rxgo.Observable{
		"alone":  func(leading rxgo.Observable) rxgo.Observable { return leading },
		"merged": func(leading rxgo.Observable) rxgo.Observable { return rxlock.Merge(leading, rxgo.Never()) },
	} {
		for stepCount := range len(steps) + 1 {
			name := "not observed"
			if stepCount > 0 {
				name = steps[stepCount-1].name
			}
			t.Run(form+"/"+name, func(t *testing.T) {
				testenv.RunInBubble(t, func(env *testenv.Env) {
					rival := env.MustConnect("rival").Mutex(electionPath)
					ctx, cancel := env.NewCancelContext()
					run := &pipelineRun{Env: env, rivalHold: env.MustHold(rival), observerCtx: ctx, sourceAllowed: make(chan struct{}), heal: func() {}}
					run.observable = wrap(rxlock.WhileLeading(env.MustConnect("candidate").Mutex(electionPath),
						func(ctx context.Context, h *rxlock.Hold) rxgo.Observable {
							select {
							case <-run.sourceAllowed:
							case <-ctx.Done():
							}
							return newRepeater(h).Filter(func(any) bool { return true })
						}))
					for _, step := range steps[:stepCount] {
						step.run(run)
					}
					cancel()
					if run.items == nil {
						run.items = observe(ctx, run.observable)
					}

					env.Sleep(2 * time.Second) // the observer has left, and receives nothing
					require.Empty(env, testenv.MustDrain(env, run.items))
					run.heal()
					run.rivalHold.Unlock()
					env.WaitForChildCount(electionPath, 0)
					env.MustHoldAndRelease(rival)
				})
			})
		}
	}
}

// TestDocumentedOperatorsLeakNothing checks the list in the documentation of WhileLeading. It omits
// BufferWithTime, which sends while it holds a mutex, and so stops the clock of a bubble.
func TestDocumentedOperatorsLeakNothing(t *testing.T) {
	getValue := func(_ context.Context, value any) (any, error) { return value, nil }
	isAny := func(any) bool { return true }
	newCounter := func() rxgo.Observable { return rxgo.Range(0, 1<<30) }
	newTicker := func(ctx context.Context) rxgo.Observable {
		return rxgo.Interval(rxgo.WithDuration(30*time.Millisecond), rxgo.WithContext(ctx))
	}
	for name, build := range map[string]func(context.Context) rxgo.Observable{
		"Just":  func(context.Context) rxgo.Observable { return rxgo.Just(make([]int, 100))() },
		"Range": func(context.Context) rxgo.Observable { return newCounter() },
		"FromChannel": func(context.Context) rxgo.Observable {
			values := make(chan rxgo.Item, 100)
			for value := range cap(values) {
				values <- rxgo.Of(value)
			}
			return rxgo.FromChannel(values).Map(getValue)
		},
		"Merge":  func(context.Context) rxgo.Observable { return rxlock.Merge(newCounter(), newRepeater(0)) },
		"Map":    func(context.Context) rxgo.Observable { return newCounter().Map(getValue) },
		"Filter": func(context.Context) rxgo.Observable { return newCounter().Filter(isAny) },
		"Scan": func(context.Context) rxgo.Observable {
			return newCounter().Scan(func(_ context.Context, _, value any) (any, error) { return value, nil })
		},
		"Distinct":             func(context.Context) rxgo.Observable { return newCounter().Distinct(getValue) },
		"DistinctUntilChanged": func(context.Context) rxgo.Observable { return newCounter().DistinctUntilChanged(getValue) },
		"Skip":                 func(context.Context) rxgo.Observable { return newCounter().Skip(1) },
		"Take":                 func(context.Context) rxgo.Observable { return newCounter().Take(5) },
		"TakeWhile": func(context.Context) rxgo.Observable {
			return newCounter().TakeWhile(func(value any) bool { return value.(int) < 5 })
		},
		"TakeUntil": func(context.Context) rxgo.Observable {
			return newCounter().TakeUntil(func(value any) bool { return value == 5 })
		},
		"Interval": newTicker,
		"FlatMap": func(ctx context.Context) rxgo.Observable {
			return newCounter().FlatMap(func(item rxgo.Item) rxgo.Observable { return newRepeater(item.V) }, rxgo.WithContext(ctx))
		},
		"Create": func(ctx context.Context) rxgo.Observable {
			return rxgo.Create([]rxgo.Producer{newRepeatingProducer(0)}, rxgo.WithContext(ctx))
		},
		"Debounce": func(ctx context.Context) rxgo.Observable {
			return newTicker(ctx).Debounce(rxgo.WithDuration(time.Millisecond), rxgo.WithContext(ctx))
		},
		"BufferWithCount": func(context.Context) rxgo.Observable { return newCounter().BufferWithCount(2) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				lock := env.MustConnect("candidate").Mutex(electionPath)
				for itemCount := range 5 {
					ctx, cancel := env.NewCancelContext()
					items := observe(ctx, rxlock.WhileLeading(lock, func(ctx context.Context, _ *rxlock.Hold) rxgo.Observable { return build(ctx) }))
					env.Sleep(time.Second)
					env.Server.Expire("candidate")
					env.Sleep(time.Second)
					for range itemCount {
						require.NoError(env, testenv.MustReceive(env, items).E)
					}
					cancel()
					testenv.MustDrain(env, items)
				}
			})
		})
	}
}

func TestMergeKeepsTheOrderOfEachSourceForEachObserver(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		require.Empty(env, testenv.MustDrain(env, rxlock.Merge().Observe()))
		sources := []rxgo.Observable{rxgo.Just(1, 2, 3)(), rxgo.Empty(), rxgo.Just(-1, -2, -3)()}
		merged := rxlock.Merge(sources...)
		clear(sources)
		for _, items := range []<-chan rxgo.Item{merged.Observe(), merged.Observe()} {
			valuesBySign := map[bool][]any{}
			for _, item := range testenv.MustDrain(env, items) {
				isPositive := item.V.(int) > 0
				valuesBySign[isPositive] = append(valuesBySign[isPositive], item.V)
			}
			require.Equal(env, map[bool][]any{true: {1, 2, 3}, false: {-1, -2, -3}}, valuesBySign)
		}
	})
}

func TestMergeEndsWithTheFirstError(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		lock := env.MustConnect("candidate").Mutex(electionPath)
		failures := make(chan rxgo.Item, 1)
		items := rxlock.Merge(rxlock.WhileLeading(lock, repeatHold), rxgo.FromChannel(failures)).Observe()
		hold := mustReceiveHold(env, items)
		failures <- rxgo.Error(errSource)
		env.RequireEnded(hold, rxlock.ErrReleased)
		synctest.Wait()
		require.Equal(env, errSource, requireOnlyError(env, items, errSource))

		err := requireOnlyError(env, rxlock.Merge(newRepeater(0), nil).Observe(), rxlock.ErrInvalidArgument)
		require.ErrorContains(env, err, "source 1")
	})
}

func TestMergeIsCanceledAfterEveryItem(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for _, sources := range [][]rxgo.Observable{
			{rxgo.Range(0, 3), rxgo.Just(1, 2)(), rxgo.Never()},
			slices.Repeat([]rxgo.Observable{newRepeater(0)}, 100),
			{rxgo.Just(1, 2, 3, 4, errSource)(), rxgo.Never()},
		} {
			for itemCount := range 6 {
				ctx, cancel := env.NewCancelContext()
				items := observe(ctx, rxlock.Merge(sources...))
				for range itemCount {
					testenv.MustReceive(env, items)
				}
				cancel()
				synctest.Wait()
				require.Empty(env, testenv.MustDrain(env, items))
			}
		}
	})
}
