// Package rxotel records OpenTelemetry spans for the waits and holds of rxlock's locks.
//
//	client, err := rxlock.New("zk1,zk2,zk3", rxotel.WithTracing(otel.GetTracerProvider()))
//	if err != nil {
//		return err
//	}
//	defer client.Close()
//
// The span rxlock.wait covers a wait, and rxlock.hold the hold that follows it, with a link to
// the wait. Both are children of the span in the acquiring context, and so is the work under the
// lock. A wait whose span is not recording gets no span for its hold. Close the client before
// you shut down the provider, so that the span of every hold has ended.
//
// The attributes are:
//
//   - rxlock.path
//   - rxlock.class, if the lock has [rxlock.WithClass]
//   - rxlock.token, after a grant
//   - rxlock.outcome: for a wait granted, busy, timed_out, canceled or failed; for a hold
//     released, closed or lost
//   - error.type, if the status is an error: max_hold_exceeded, incompatible, lost, deadlock,
//     closed, permission, unreachable, limit, reentry, invalid_argument, timeout or _OTHER
//
// Only timed_out, failed and lost set the status to an error. A busy lock is a normal result, and
// [rxlock.Any] cancels all of its waits but one.
package rxotel

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rxlock/rxlock"
)

// WithTracing traces a client's waits and holds with provider, or with the global one if that
// is nil. It is a [rxlock.WithAcquireHook].
func WithTracing(provider trace.TracerProvider) rxlock.Option {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	tracer := provider.Tracer("github.com/rxlock/rxlock/rxotel")
	return rxlock.WithAcquireHook(func(ctx context.Context, lock *rxlock.Lock) func(rxlock.Acquired) func(error) {
		attributes := []attribute.KeyValue{attribute.String("rxlock.path", lock.Path())}
		if class := lock.Class(); class != "" {
			attributes = append(attributes, attribute.String("rxlock.class", class))
		}
		_, waitSpan := tracer.Start(ctx, "rxlock.wait", trace.WithAttributes(attributes...))
		if !waitSpan.IsRecording() {
			waitSpan.End()
			return nil
		}
		return func(result rxlock.Acquired) func(error) {
			// This runs after the hold's span has started, because End may block to export.
			defer endSpan(waitSpan, classifyWait(result.Err), result.Err)
			if result.Hold == nil {
				return nil
			}
			token := attribute.Int64("rxlock.token", result.Hold.Token())
			waitSpan.SetAttributes(token)
			_, holdSpan := tracer.Start(ctx, "rxlock.hold", trace.WithAttributes(attributes...), trace.WithAttributes(token),
				trace.WithLinks(trace.Link{SpanContext: waitSpan.SpanContext()}))
			if !holdSpan.IsRecording() {
				holdSpan.End()
				return nil
			}
			return func(cause error) { endSpan(holdSpan, classifyHold(cause), cause) }
		}
	})
}

// endSpan records result, and err if result is an error.
func endSpan(span trace.Span, result outcome, err error) {
	span.SetAttributes(attribute.String("rxlock.outcome", result.name))
	if result.isError {
		span.SetAttributes(semconv.ErrorTypeKey.String(getErrorType(err)))
		// A context's cause can be any bytes, and exporters reject a batch that is not UTF-8.
		span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	}
	span.End()
}
