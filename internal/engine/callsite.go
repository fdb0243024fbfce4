package engine

import (
	"log/slog"
	"reflect"
	"runtime"
	"strconv"
	"strings"
)

// A CallSite is the return address of the user's call that started an acquisition.
type CallSite uintptr

// goStatementSite is the call site of every function that a go statement calls directly.
var goStatementSite = func() CallSite {
	result := make(chan CallSite)
	go func() { result <- GetCallSite() }()
	return <-result
}()

// GetCallSite returns the call site of the function that calls it.
func GetCallSite() CallSite {
	const skippedFrameCount = 3 // runtime.Callers, this function and its caller
	var addresses [1]uintptr
	runtime.Callers(skippedFrameCount, addresses[:])
	return CallSite(addresses[0])
}

// WithFallback returns s, unless that is a go statement, whose location is not on the stack. It
// then returns the location of the function work.
func (s CallSite) WithFallback[Work any](work Work) CallSite {
	if s != goStatementSite {
		return s
	}
	return CallSite(reflect.ValueOf(work).Pointer() + 1) // a return address follows its instruction
}

// String returns file:line. The function of a method value has no source, so for that fallback it
// returns the name of the method.
func (s CallSite) String() string {
	if s == goStatementSite {
		return "a go statement"
	}
	frame, _ := runtime.CallersFrames([]uintptr{uintptr(s)}).Next()
	if method, isMethodValue := strings.CutSuffix(frame.Function, "-fm"); isMethodValue {
		return method
	}
	return frame.File + ":" + strconv.Itoa(frame.Line)
}

// LogValue defers [CallSite.String] until a record is written.
func (s CallSite) LogValue() slog.Value { return slog.StringValue(s.String()) }
