package engine

import (
	"log/slog"
	"time"
)

// scheduleSlowHoldWarning logs a.hold once, if it outlasts Spec.SlowHoldThreshold.
func (a *acquisition) scheduleSlowHoldWarning() {
	threshold := a.spec.SlowHoldThreshold
	if threshold == 0 {
		return
	}
	timer := time.AfterFunc(threshold, func() {
		a.engine.Log(slog.LevelWarn, "rxlock: slow hold", slog.String("path", a.spec.Path), slog.Int64("token", a.hold.token),
			slog.String("class", a.spec.Class), slog.Duration("threshold", threshold), slog.Any("caller", a.callSite))
	})
	a.hold.ended.AddListener(func(error) { timer.Stop() })
}
