package rxlock

import "time"

// TimeSteps has observer called with the duration of each step of the client's state machine.
func (c *Client) TimeSteps(observer func(time.Duration)) { c.engine.SetStepObserver(observer) }
