module github.com/rxlock/rxlock/rxcron

go 1.27.0

require (
	github.com/go-co-op/gocron/v2 v2.23.2
	github.com/jonboulle/clockwork v0.5.0
	github.com/rxlock/rxlock v0.0.0-20270107203935-213105ef2e1f
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
)

require (
	github.com/cenkalti/backoff/v4 v4.3.0 // indirect
	github.com/emirpasic/gods v1.18.1 // indirect
	github.com/go-zookeeper/zk v1.0.4 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/reactivex/rxgo/v2 v2.5.0 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	github.com/stretchr/objx v0.9.0 // indirect
	github.com/teivah/onecontext v1.3.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
)

replace github.com/rxlock/rxlock => ../
