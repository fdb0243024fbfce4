MODULES  := . rxprom rxotel rxcron bench
PACKAGES := zookeeper libcurator-recipes-java python3-kazoo gcc libc6-dev git openssl procps \
            krb5-kdc krb5-admin-server krb5-user spin systemd python3 prometheus \
            $(if $(shell command -v javac),,default-jdk-headless)
LINTER   := bin/golangci-lint-v2.16.0

# The oldest ZooKeeper that test-compat and chaos accept as current, and where they unpack one.
COMPAT_VERSION := 3.9.6
COMPAT_DEFAULT := $(CURDIR)/bin/zookeeper
COMPAT_HOME    ?= $(COMPAT_DEFAULT)

FOR       ?= 2m
SCHEDULES ?= 1000000
FUZZTIME  ?= 30s

# make test runs these at a small size. They find more faults at full size, which mutants and test-compat run.
# The subtest patterns select the first 100 and the first 10 seeds.
FULL_SIZE_TESTS        := AgreesWithAModel/seed..?$$|RandomNesting/ordered.$$|ManyUnreceivedAcquires|RequestsAreLinearUnder|RebalancesManyShards|ManyConcurrentLocks
FULL_SIZE_COMPAT_TESTS := TokenContainsCzxid|UndeletableZnodesCount|CancelRacingAGrant|FaultAtEveryFrame

.PHONY: test test-slow test-compat lint model-check mutants simulate fuzz chaos bench pin-adapters packages current-zookeeper

# With -trimpath, the programs that tests build elsewhere find their dependencies in the build cache.
BUILD := -race -trimpath -tags lean

INTEGRATION := ./internal/testutil/integration
SLOW        := $(addprefix ./internal/testutil/,chaos install load peers proxy snapshots zkserver)
# The race detector otherwise sleeps for a second at each exit, for leaked goroutines, which goleak excludes.
GO_TEST     := env RXLOCK_REQUIRE_SERVERS=1 GORACE=atexit_sleep_ms=0 GOGC=400 go test $(BUILD) -vet=off -count=1
COMPAT_TEST  = ZOOKEEPER_HOME=$(abspath $(COMPAT_HOME)) $(GO_TEST)

# The tests of these packages, and those of the adapters, use no real server, and tolerate any scheduling delay.
BACKGROUND := ./cmd/rxlock/internal/pemfile ./examples/unittest ./internal/assign ./internal/asynclog ./internal/contender \
              ./internal/deadlock ./internal/digestmd5 ./internal/engine/internal/... ./internal/latch ./internal/printable \
              ./internal/pubsub ./internal/testutil/conventions ./internal/testutil/mutants ./lockflow/internal/... \
              ./stream/internal/...

# The product's tests, with the race detector. A missing server is a failure. Other load would expire the sessions of
# the integration tests, so only test-background runs beside them, at the lowest priority.
test: packages
	go build $(BUILD) . ./zktest ./internal/testutil/...
	$(MAKE) --no-print-directory -j2 test-integration test-background
	$(MAKE) --no-print-directory test-.

# The tests of load, fuzzy snapshots, the benchmark, the harnesses, the code in the docs and installation from a git URL.
test-slow: packages
	$(MAKE) --no-print-directory test-bench
	$(GO_TEST) $(SLOW)

test-integration:
	$(GO_TEST) $(INTEGRATION)

test-background:
	nice -n 19 $(GO_TEST) $(BACKGROUND)
	nice -n 19 $(MAKE) --no-print-directory test-rxcron test-rxotel test-rxprom

# One module's remaining packages. Many of their tests wait, so more run at once than there are cores.
test-%:
	cd $* && $(GO_TEST) -p 3 $$(go list ./... | grep -vxF "$$(go -C $(CURDIR) list $(INTEGRATION) $(BACKGROUND) $(SLOW))")

# The integration tests on a current ZooKeeper: Debian unstable's, or the release unpacked in COMPAT_HOME. The skipped
# tests and subtests use no real server.
test-compat: packages current-zookeeper
	$(COMPAT_TEST) -skip '$(FULL_SIZE_COMPAT_TESTS)' $(INTEGRATION)
	RXLOCK_FULL_SIZE=1 $(COMPAT_TEST) -run '$(FULL_SIZE_COMPAT_TESTS)' $(INTEGRATION)
	$(COMPAT_TEST) -skip '/^zktest$$|//^zktest$$' ./internal/testutil/snapshots ./internal/testutil/contract ./internal/testutil/load ./internal/testutil/shards . ./stream
	$(COMPAT_TEST) -run '^(TestProtocol|TestModelAnswersAsTheStreamDoes)$$' ./zktest ./lockflow

lint: $(LINTER)
	test -z "$$(gofmt -l . | tee /dev/stderr)"
	for m in $(MODULES); do (cd $$m && go vet ./... && go mod tidy -diff && $(CURDIR)/$(LINTER) run) || exit 1; done
	for os in darwin windows; do GOOS=$$os CGO_ENABLED=0 go build . ./kerberos ./zktest ./cmd/... || exit 1; done

# Checks the Promela model of the lease exhaustively, and again without each assumption and each step.
model-check: packages
	RXLOCK_REQUIRE_SERVERS=1 go test -count=1 -v -timeout=30m -run '^TestModel' ./stream -model-check

# Breaks each safety condition in turn, and expects a simulation to notice. FULL_SIZE_TESTS run first, without the
# race detector, which makes them several times faster.
mutants:
	RXLOCK_FULL_SIZE=1 go test -trimpath -count=1 -skip '/^zookeeper$$' -run '$(FULL_SIZE_TESTS)' . ./internal/testutil/contract ./internal/testutil/load ./internal/testutil/shards
	go test -count=1 -v -timeout=30m ./internal/testutil/mutants -mutants

simulate:
	go test -count=1 -v -timeout=0 -run Simulation ./lockflow -rapid.checks=$(SCHEDULES) -rapid.seed=0

fuzz:
	for p in . stream stream/internal/wire internal/contender zktest internal/digestmd5; do go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./$$p || exit 1; done

# Separate processes on a real ensemble, under faults. FOR applies to each configuration, and CONFIGURATIONS selects
# some: make chaos FOR=20m CONFIGURATIONS="current upgrade"
chaos: packages current-zookeeper
	go run ./internal/testutil/chaos -for $(FOR) -current-home $(abspath $(COMPAT_HOME)) $(CONFIGURATIONS)

# make bench ARGS=-h lists the flags.
bench: packages
	scripts/install-packages redis-server etcd-server
	go -C bench run . $(ARGS)

# Makes rxprom, rxotel and rxcron require rxlock at HEAD, for dependents outside the checkout. Commit the result.
pin-adapters:
	scripts/pin-adapters

packages:
	scripts/install-packages $(PACKAGES)

current-zookeeper: packages
ifeq ($(COMPAT_HOME),$(COMPAT_DEFAULT))
	scripts/fetch-zookeeper $(COMPAT_HOME) $(COMPAT_VERSION)
endif

$(LINTER):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/$(subst -v2,@v2,$(notdir $@))
	mv bin/golangci-lint $@
