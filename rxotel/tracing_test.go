package rxotel_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/rxotel"
	"github.com/rxlock/rxlock/zktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mustConnect(t *testing.T, server *zktest.Server, opts ...rxlock.Option) *rxlock.Client {
	t.Helper()
	client, err := rxlock.Connect(t.Context(), server.Addr(), append(opts, rxlock.WithDialer(server.Dial))...)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func newSpanRecorder() (*tracetest.SpanRecorder, trace.TracerProvider) {
	spans := tracetest.NewSpanRecorder()
	return spans, sdk.NewTracerProvider(sdk.WithSpanProcessor(spans), sdk.WithSampler(sdk.AlwaysSample()))
}

// requireOutcome asserts the outcome of span, and that it is an error unless errorType is empty.
func requireOutcome(t *testing.T, span sdk.ReadOnlySpan, outcome, errorType string) {
	t.Helper()
	attributes := attribute.NewSet(span.Attributes()...)
	actualOutcome, _ := attributes.Value("rxlock.outcome")
	require.Equal(t, outcome, actualOutcome.AsString())
	actualErrorType, _ := attributes.Value("error.type")
	require.Equal(t, errorType, actualErrorType.AsString())
	require.Equal(t, errorType != "", span.Status().Code == codes.Error)
}

func TestSpansCoverTheWaitAndTheHoldAndAreChildrenOfTheCallersSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		spans, provider := newSpanRecorder()
		otherHold, err := mustConnect(t, server).Mutex("/orders/42").Lock(t.Context())
		require.NoError(t, err)
		lock := mustConnect(t, server, rxotel.WithTracing(provider)).Mutex("/orders/42", rxlock.WithClass("order"))
		time.AfterFunc(3*time.Second, otherHold.Unlock)

		ctx, caller := provider.Tracer("test").Start(t.Context(), "request")
		var token int64
		require.NoError(t, lock.Do(ctx, func(ctx context.Context, h *rxlock.Hold) error {
			token = h.Token()
			require.Equal(t, caller.SpanContext(), trace.SpanContextFromContext(ctx))
			time.Sleep(time.Second)
			return nil
		}))

		synctest.Wait()
		require.Len(t, spans.Ended(), 2)
		for i, expected := range []struct {
			name, outcome string
			seconds       float64
		}{{"rxlock.wait", "granted", 3}, {"rxlock.hold", "released", 1}} {
			span := spans.Ended()[i]
			require.Equal(t, expected.name, span.Name())
			require.Equal(t, caller.SpanContext(), span.Parent())
			require.InDelta(t, expected.seconds, span.EndTime().Sub(span.StartTime()).Seconds(), 0.1)
			require.Equal(t, codes.Unset, span.Status().Code)
			require.ElementsMatch(t, []attribute.KeyValue{
				attribute.String("rxlock.path", "/orders/42"), attribute.String("rxlock.class", "order"),
				attribute.Int64("rxlock.token", token), attribute.String("rxlock.outcome", expected.outcome),
			}, span.Attributes())
		}
		require.Equal(t, spans.Ended()[0].SpanContext(), spans.Ended()[1].Links()[0].SpanContext)
	})
}

func TestWaitsThatEndWithoutAGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		spans, provider := newSpanRecorder()
		_, err := mustConnect(t, server).Mutex("/busy").Lock(t.Context())
		require.NoError(t, err)
		client := mustConnect(t, server, rxotel.WithTracing(provider), rxlock.WithIdentity("traced"))
		lock := client.Mutex("/busy")
		requireSpan := func(result <-chan rxlock.Acquired, outcome, errorType string) {
			t.Helper()
			require.Error(t, (<-result).Err)
			require.Len(t, spans.Ended(), 1)
			requireOutcome(t, spans.Ended()[0], outcome, errorType)
			spans.Reset()
		}

		requireSpan(client.Mutex("/busy", rxlock.WithMaxWait(time.Second)).Acquire(t.Context()), "busy", "")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		requireSpan(lock.Acquire(ctx), "busy", "")
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		requireSpan(lock.Acquire(ctx), "canceled", "")
		server.Partition("traced")
		requireSpan(client.Mutex("/free", rxlock.WithMaxWait(time.Second)).Acquire(t.Context()), "timed_out", "timeout")
		time.AfterFunc(time.Second, func() { client.Close() })
		requireSpan(lock.Acquire(t.Context()), "failed", "closed")
	})
}

func TestHoldSpanRecordsWhyTheHoldEnded(t *testing.T) {
	for _, test := range []struct {
		outcome, errorType string
		endHold            func(*zktest.Server, *rxlock.Client)
	}{
		{"lost", "lost", func(server *zktest.Server, _ *rxlock.Client) { server.Expire("traced") }},
		{"lost", "max_hold_exceeded", func(*zktest.Server, *rxlock.Client) { time.Sleep(time.Hour) }},
		{"closed", "", func(_ *zktest.Server, client *rxlock.Client) { client.Close() }},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := zktest.Start(t)
			spans, provider := newSpanRecorder()
			client := mustConnect(t, server, rxotel.WithTracing(provider), rxlock.WithIdentity("traced"), rxlock.WithLogger(nil))
			hold, err := client.Mutex("/x", rxlock.WithMaxHold(time.Minute)).Lock(t.Context())
			require.NoError(t, err)
			test.endHold(server, client)
			<-hold.Done()
			synctest.Wait()
			require.Len(t, spans.Ended(), 2, "the span ends without a release")
			requireOutcome(t, spans.Ended()[1], test.outcome, test.errorType)
		})
	}
}

// A slowExporter is a span processor that sends the name of each ended span after a delay.
type slowExporter struct {
	delay time.Duration
	names chan string
}

func (e slowExporter) OnStart(context.Context, sdk.ReadWriteSpan) {}
func (e slowExporter) ForceFlush(context.Context) error           { return nil }
func (e slowExporter) Shutdown(context.Context) error             { return nil }
func (e slowExporter) OnEnd(span sdk.ReadOnlySpan) {
	time.Sleep(e.delay)
	e.names <- span.Name()
}

func TestCloseWaitsForTheSpanOfAReleasedHold(t *testing.T) {
	// With the longer delay, the hold is released while its wait's span is still being exported.
	for _, delay := range []time.Duration{10 * time.Millisecond, 300 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			exporter := slowExporter{delay: delay, names: make(chan string, 2)}
			provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(exporter))
			client := mustConnect(t, zktest.Start(t), rxotel.WithTracing(provider))
			hold, err := client.Mutex("/x").Lock(t.Context())
			require.NoError(t, err)
			hold.Unlock()
			require.NoError(t, client.Close())
			require.Len(t, exporter.names, 2)
		})
	}
}

func TestOpenSpansOfHoldsCostNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const holdCount = 500
		spans, provider := newSpanRecorder()
		client := mustConnect(t, zktest.Start(t), rxotel.WithTracing(provider))
		initialCount := runtime.NumGoroutine()
		for range holdCount {
			_, err := client.ReadLock("/x").Lock(t.Context())
			require.NoError(t, err)
		}
		synctest.Wait()
		require.Len(t, spans.Started(), 2*holdCount)
		require.Less(t, runtime.NumGoroutine()-initialCount, 20)
		require.NoError(t, client.Close())
		require.Len(t, spans.Ended(), 2*holdCount)
	})
}

// A countingSampler drops every span.
type countingSampler struct{ callCount atomic.Int64 }

func (*countingSampler) Description() string { return "countingSampler" }
func (s *countingSampler) ShouldSample(sdk.SamplingParameters) sdk.SamplingResult {
	s.callCount.Add(1)
	return sdk.SamplingResult{Decision: sdk.Drop}
}

func TestWaitThatIsNotRecordingStartsNoSpanForItsHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sampler := new(countingSampler)
		client := mustConnect(t, zktest.Start(t), rxotel.WithTracing(sdk.NewTracerProvider(sdk.WithSampler(sampler))))
		_, err := client.Mutex("/x").Lock(t.Context())
		require.NoError(t, err)
		require.NoError(t, client.Close())
		require.EqualValues(t, 1, sampler.callCount.Load())
	})
}

func TestNilMeansTheGlobalProvider(t *testing.T) {
	spans, provider := newSpanRecorder()
	otel.SetTracerProvider(provider)
	client := mustConnect(t, zktest.Start(t), rxotel.WithTracing(nil))
	require.NoError(t, (<-rxlock.All(t.Context(), client.Mutex("/a"), client.Mutex("/b"))).Err)
	require.Len(t, spans.Ended(), 2)
}
