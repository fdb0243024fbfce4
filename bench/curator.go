package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

//go:embed Driver.java
var driverSource []byte

// A curatorDriver is one JVM that runs Driver.java or TreeDriver.java, for one job after another.
type curatorDriver struct {
	process   *child.Process
	commands  io.Writer
	responses *bufio.Reader
}

// startCuratorDriver writes sourceCode to sourceFile, and runs it.
func startCuratorDriver(sourceFile string, sourceCode []byte) (*curatorDriver, error) {
	classpath, err := peers.CuratorClasspath()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(sourceFile, sourceCode, 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command("java", "-cp", classpath, "-Xms512m", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=off", sourceFile)
	cmd.Stderr = os.Stderr
	c := new(curatorDriver)
	c.commands, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.responses = bufio.NewReader(stdout)
	c.process, err = child.Start(cmd)
	return c, err
}

// sendCommand sends one command and returns the fields of its response. If ctx ends first, it
// kills the JVM.
func (c *curatorDriver) sendCommand(ctx context.Context, words ...any) (results []string, err error) {
	defer context.AfterFunc(ctx, c.process.Kill)()
	var line string
	_, err = fmt.Fprintln(c.commands, words...)
	if err == nil {
		line, err = c.responses.ReadString('\n')
	}
	status, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("the Curator driver has exited: %w", err)
	case status == "ok":
		return strings.Fields(rest), nil
	case status == "overlap":
		return nil, fmt.Errorf("%w on %s", errOverlap, rest)
	default:
		return nil, fmt.Errorf("unexpected response %q from the Curator driver", line)
	}
}

func (c *curatorDriver) start(ctx context.Context, j job) (runningJob, error) {
	_, err := c.sendCommand(ctx, "start", strings.Join(j.addrs, ","), j.root, j.op, j.pattern, j.clientCount, j.workersPerClient,
		j.lockCount, j.permitCount, j.holdDuration.Nanoseconds(), j.multiLockSize, j.getSampleLimit(), sessionTimeout.Milliseconds(), j.rampUpWorkerCount,
		j.countRampUpGrants(), j.writeInterval.Nanoseconds(), stateBytes, j.writeSchedule)
	return curatorJob{c, ctx}, err
}

type curatorJob struct {
	driver *curatorDriver
	ctx    context.Context
}

func (l curatorJob) startMeasuring() error {
	_, err := l.driver.sendCommand(l.ctx, "open")
	return err
}

func (l curatorJob) stopMeasuring() error {
	_, err := l.driver.sendCommand(l.ctx, "close")
	return err
}

func (l curatorJob) stop() (runCounters, error) {
	results, err := l.driver.sendCommand(l.ctx, "stop")
	if err != nil {
		return runCounters{}, err
	}
	var t runCounters
	fields := []any{&t.elapsed, &t.grantsByClient, &t.waits, &t.writerWaits}
	if len(results) != len(fields) {
		return runCounters{}, fmt.Errorf("the Curator driver returned %d results, expected %d", len(results), len(fields))
	}
	for i, text := range results {
		if err := json.Unmarshal([]byte(text), fields[i]); err != nil {
			return runCounters{}, err
		}
	}
	return t, nil
}
