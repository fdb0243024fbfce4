// Package rxlock is a distributed lock on Apache ZooKeeper that a program can
// select on, cancel with a context and feed into event pipelines.
//
// No lock can stop a holder whose process is paused, or detect at once that its
// znode was deleted manually. Pass [Hold.Token] to the store that the lock
// guards, and have the store reject tokens below the highest it has seen.
// In every other case, a partitioned holder is notified before the next grant:
// its [Hold.Context] ends with [ErrLost].
//
// [Connect] returns a [Client], whose [Client.Mutex], [Client.ReadLock] and
// [Client.Semaphore] describe a [Lock]. [Lock.Do] is the safest way to use
// one, and [Lock.Acquire] is the form for select. [NewMultiLock] combines several
// locks into one, and [Client.ShardGroup] distributes shards among processes.
//
// # Operators
//
// [All], [Any], [Lead], [Spread], [Ownership] and [WhileHeld] combine locks and
// events. Each keeps the contract of what it is built on. A channel of [Acquired]
// behaves as that of [Lock.Acquire], and after an error nothing is held or queued.
// A channel of [Event] behaves as that of [Lock.Events]. Work runs as under
// [Lock.Do]. [WhileLeading] and [Merge] do the same for RxGo's observables.
//
// # Stuck locks
//
// [Client.Snapshot] lists each hold and waiter with its age and call site.
// [WithMaxHold] and [WithDeadlockDetection] end those that would never finish.
package rxlock
