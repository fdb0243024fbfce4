import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.api.transaction.CuratorOp;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMultiLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.locks.Lease;
import org.apache.curator.retry.ExponentialBackoffRetry;

/**
 * Runs the benchmark's workloads with Curator, as workergroup.go does with the Go libraries.
 *
 * <p>Each line of input gets one line of output: "ok" and any results, "overlap" and a path, or
 * "error" and a cause. The commands are "start" and the fields of a job, "open" and "close" for
 * the measurement window, and "stop". The program ends with its input.
 */
public final class Driver {
    private interface Cycle {
        void run(Runnable criticalSection) throws Exception;
    }

    private final String[] addrs;
    private final String root, op, pathPattern, writeSchedule;
    private final int workersPerClient, workerCount, periodicWriterCount, lockCount;
    private final int capacity, multiLockSize, sampleLimit, sessionMillis, rampUpGrantCount, stateBytes;
    private final long holdNanos, writeIntervalNanos;

    private final CuratorFramework[] clients;
    private final List<Worker> workers = new ArrayList<>();
    private final AtomicIntegerArray holderWeights;
    private final CountDownLatch rampUpLatch;
    private final AtomicReference<String> failure = new AtomicReference<>();
    private final AtomicBoolean isTogglePending = new AtomicBoolean();
    private final Semaphore toggleDone = new Semaphore(0);
    private volatile boolean isMeasuring, isStopped;
    private long startNanos, endNanos;

    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        Driver driver = null;
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            String[] fields = line.split(" ");
            try {
                switch (fields[0]) {
                    case "start":
                        driver = new Driver(fields);
                        System.out.println(driver.start());
                        break;
                    case "open":
                    case "close":
                        System.out.println(driver.toggleWindow());
                        break;
                    case "stop":
                        System.out.println(driver.stop());
                        break;
                    default:
                        throw new IllegalArgumentException(line);
                }
            } catch (Exception e) {
                System.out.println("error " + e);
            }
        }
        System.exit(0);
    }

    private Driver(String[] fields) {
        addrs = fields[1].split(",");
        root = fields[2];
        op = fields[3];
        pathPattern = fields[4];
        workersPerClient = Integer.parseInt(fields[6]);
        lockCount = Integer.parseInt(fields[7]);
        workerCount = Integer.parseInt(fields[5]) * workersPerClient;
        int permits = Integer.parseInt(fields[8]);
        capacity = op.startsWith("read") ? workerCount : op.equals("semaphore") ? permits : 1;
        holdNanos = Long.parseLong(fields[9]);
        multiLockSize = Integer.parseInt(fields[10]);
        sampleLimit = Integer.parseInt(fields[11]);
        sessionMillis = Integer.parseInt(fields[12]);
        holderWeights = new AtomicIntegerArray(lockCount);
        rampUpLatch = new CountDownLatch(Integer.parseInt(fields[13]));
        rampUpGrantCount = Integer.parseInt(fields[14]);
        writeIntervalNanos = Long.parseLong(fields[15]);
        stateBytes = Integer.parseInt(fields[16]);
        writeSchedule = fields[17];
        periodicWriterCount = writeIntervalNanos > 0 ? 1 : 0;
        clients = new CuratorFramework[workerCount / workersPerClient + periodicWriterCount];
    }

    /** Returns once enough workers have finished their ramp-up. */
    private String start() throws Exception {
        for (int i = 0; i < clients.length; i++) {
            clients[i] = CuratorFrameworkFactory.builder()
                    .connectString(addrs[i % addrs.length])
                    .ensembleTracker(false)
                    .sessionTimeoutMs(sessionMillis)
                    .retryPolicy(new ExponentialBackoffRetry(1000, 3))
                    .build();
            clients[i].start();
        }
        for (int i = 0; i < clients.length; i++) {
            if (!clients[i].blockUntilConnected(sessionMillis, TimeUnit.MILLISECONDS)) {
                return "error no connection to " + addrs[i % addrs.length];
            }
        }
        for (int index = 0; index < workerCount + periodicWriterCount; index++) {
            workers.add(new Worker(index));
        }
        workers.forEach(Thread::start);
        while (!rampUpLatch.await(50, TimeUnit.MILLISECONDS)) {
            if (isStopped) {
                return stop();
            }
        }
        return "ok";
    }

    /** Opens or closes the measurement window when the next cycle ends, as window.go does. */
    private String toggleWindow() throws InterruptedException {
        isTogglePending.set(true);
        while (!toggleDone.tryAcquire(50, TimeUnit.MILLISECONDS)) {
            if (isStopped) {
                return failure.get();
            }
        }
        return "ok";
    }

    private void onCycleEnded() {
        if (!isTogglePending.get()) {
            return;
        }
        boolean isFirst = isTogglePending.getAndSet(false);
        if (!isFirst) {
            return;
        }
        if (isMeasuring) {
            endNanos = System.nanoTime();
        } else {
            startNanos = System.nanoTime();
        }
        isMeasuring = !isMeasuring;
        toggleDone.release();
    }

    /** Returns the measured nanoseconds, each client's grant count, the waits, and the periodic writer's waits. */
    private String stop() throws InterruptedException {
        long elapsed = endNanos - startNanos;
        isStopped = true;
        for (Worker worker : workers) {
            LockSupport.unpark(worker);
            while (worker.isAlive() && failure.get() == null) {
                worker.join(50);
            }
        }
        if (failure.get() != null) {
            return failure.get();
        }
        closeClients();
        List<Worker> regularWorkers = workers.subList(0, workerCount);
        List<Worker> periodicWriters = workers.subList(workerCount, workers.size());
        long[] grants = new long[workerCount / workersPerClient];
        regularWorkers.forEach(w -> grants[w.index / workersPerClient] += w.cycleCount);
        String response = "ok " + elapsed + " " + formatJson(Arrays.stream(grants))
                + " " + formatJson(mergeSamples(regularWorkers)) + " " + formatJson(mergeSamples(periodicWriters));
        System.gc(); // Collect here, so that it does not happen during another library's run.
        return response;
    }

    private static LongStream mergeSamples(List<Worker> group) {
        int stride = group.stream().mapToInt(w -> w.sampler.stride).max().orElse(1);
        group.forEach(w -> w.sampler.downsample(stride));
        return group.stream().flatMapToLong(w -> Arrays.stream(w.sampler.waits, 0, w.sampler.size));
    }

    private static String formatJson(LongStream numbers) {
        return numbers.mapToObj(Long::toString).collect(Collectors.joining(",", "[", "]"));
    }

    /**
     * A ZooKeeper client that closes sleeps for 100 ms, under a monitor that all clients of the JVM
     * share. Interrupting each sleep saves 100 s for every thousand clients.
     */
    private void closeClients() throws InterruptedException {
        Thread[] threads = new Thread[2 * Thread.activeCount()];
        List<Thread> senders = new ArrayList<>(Arrays.asList(threads).subList(0, Thread.enumerate(threads)));
        senders.removeIf(t -> !t.getName().contains("SendThread"));
        ExecutorService closers = Executors.newFixedThreadPool(16);
        for (CuratorFramework client : clients) {
            closers.execute(client::close);
        }
        closers.shutdown();
        while (!closers.awaitTermination(500, TimeUnit.MICROSECONDS)) {
            senders.stream().filter(t -> t.getState() == Thread.State.TIMED_WAITING).forEach(Thread::interrupt);
        }
    }

    private void fail(String response) {
        failure.compareAndSet(null, response);
        isStopped = true;
    }

    /** Keeps a uniform sample of one worker's waits, as sampler.go does. */
    private final class Sampler {
        long[] waits = new long[64];
        int size, skipCount, stride = 1;

        boolean shouldTimeCycle() {
            if (skipCount > 0) {
                skipCount--;
                return false;
            }
            skipCount = ThreadLocalRandom.current().nextInt(2 * stride - 1);
            return true;
        }

        void add(long wait) {
            if (size >= sampleLimit) {
                downsample(2 * stride);
            }
            if (size == waits.length) {
                waits = Arrays.copyOf(waits, 2 * size);
            }
            waits[size] = wait;
            size++;
        }

        void downsample(int newStride) {
            int keptCount = 0;
            for (int i = 0; i < size; i++) {
                if (ThreadLocalRandom.current().nextInt(newStride) < stride) {
                    waits[keptCount] = waits[i];
                    keptCount++;
                }
            }
            size = keptCount;
            stride = newStride;
        }
    }

    private final class Worker extends Thread {
        final int index;
        final boolean isPeriodicWriter, isAlwaysWriter;
        final Sampler sampler = new Sampler();
        boolean isTimed, isWriter;
        int lockIndex, detectorIndex, rampUpGrantsLeft = rampUpGrantCount;
        long cycleStartNanos, cycleCount, keyCount;

        Worker(int index) {
            this.index = index;
            isPeriodicWriter = index >= workerCount;
            isAlwaysWriter = isPeriodicWriter || op.equals("readwrite") && index % workersPerClient == 0;
            lockIndex = isPeriodicWriter ? 0 : index % lockCount;
            detectorIndex = lockIndex;
        }

        @Override
        public void run() {
            Runnable criticalSection = this::runCriticalSection;
            boolean isPathFixed = pathPattern.equals("stay");
            boolean usesEachPathOnce = pathPattern.equals("fresh") || pathPattern.equals("alternate");
            Cycle[] writeCycles = new Cycle[lockCount];
            Cycle[] otherCycles = new Cycle[lockCount];
            long scheduleIndex = (long) index * writeSchedule.length() / workerCount;
            long workerStartNanos = System.nanoTime();
            try {
                for (; !isStopped; scheduleIndex++) {
                    isWriter = isAlwaysWriter || writeSchedule.charAt((int) (scheduleIndex % writeSchedule.length())) == 'w';
                    Cycle[] cycles = isWriter ? writeCycles : otherCycles;
                    if (cycles[detectorIndex] == null || usesEachPathOnce) {
                        cycles[detectorIndex] = newCycle(clients[index / workersPerClient], root + "/" + lockIndex);
                    }
                    isTimed = sampler.shouldTimeCycle();
                    if (isTimed) {
                        cycleStartNanos = System.nanoTime();
                    }
                    cycles[detectorIndex].run(criticalSection);
                    onCycleEnded();
                    if (isPeriodicWriter) {
                        waitForTick(workerStartNanos);
                    } else if (!isPathFixed) {
                        selectNextLock();
                    }
                }
            } catch (Exception e) {
                fail("error " + e);
            }
        }

        /** Waits like Go's time.Ticker, which buffers one missed tick. */
        private void waitForTick(long workerStartNanos) {
            long tickNanos = workerStartNanos + ((cycleStartNanos - workerStartNanos) / writeIntervalNanos + 1) * writeIntervalNanos;
            for (long remainingNanos = tickNanos - System.nanoTime(); !isStopped && remainingNanos > 0; remainingNanos = tickNanos - System.nanoTime()) {
                LockSupport.parkNanos(remainingNanos);
            }
        }

        private void selectNextLock() {
            switch (pathPattern) {
                case "round":
                    lockIndex = (lockIndex + 1) % lockCount;
                    break;
                case "own":
                    lockIndex = (lockIndex + workerCount) % lockCount;
                    break;
                case "random":
                    lockIndex = ThreadLocalRandom.current().nextInt(lockCount);
                    break;
                case "fresh":
                    lockIndex += lockCount;
                    break;
                case "alternate":
                    if (lockIndex < lockCount) {
                        lockIndex += lockCount;
                        break;
                    }
                    lockIndex = detectorIndex + workerCount;
                    if (lockIndex >= lockCount) {
                        throw new IllegalStateException("walk=alternate has used every existing path: locks=" + lockCount + " is too few for this -duration");
                    }
                    break;
                default:
                    throw new IllegalArgumentException(pathPattern);
            }
            detectorIndex = lockIndex % lockCount;
        }

        private Cycle newCycle(CuratorFramework client, String path) throws Exception {
            switch (op) {
                case "try":
                    InterProcessMutex tryMutex = new InterProcessMutex(client, path);
                    return criticalSection -> {
                        if (tryMutex.acquire(0, TimeUnit.MILLISECONDS)) {
                            criticalSection.run();
                            tryMutex.release();
                        }
                    };
                case "nested":
                    Cycle level = newLockCycle(new InterProcessMutex(client, path));
                    return criticalSection -> level.run(() -> {
                        try {
                            level.run(criticalSection);
                        } catch (Exception e) {
                            throw new IllegalStateException(e);
                        }
                    });
                case "reenter":
                    InterProcessMutex outerMutex = new InterProcessMutex(client, path);
                    outerMutex.acquire();
                    return newLockCycle(outerMutex);
                case "commit":
                    InterProcessMutex commitMutex = new InterProcessMutex(client, path);
                    commitMutex.acquire();
                    String state = client.create().forPath(path + "-state");
                    List<CuratorOp> commitOps = List.of(
                            client.transactionOp().check().forPath(commitMutex.getParticipantNodes().iterator().next()),
                            client.transactionOp().setData().forPath(state, new byte[stateBytes]));
                    return criticalSection -> {
                        client.transaction().forOperations(commitOps);
                        criticalSection.run();
                    };
                case "commitnew":
                    InterProcessMutex creatorMutex = new InterProcessMutex(client, path);
                    creatorMutex.acquire();
                    CuratorOp check = client.transactionOp().check().forPath(creatorMutex.getParticipantNodes().iterator().next());
                    return criticalSection -> {
                        keyCount++;
                        client.transaction().forOperations(check, client.transactionOp().create().forPath(path + "-state" + keyCount, new byte[stateBytes]));
                        criticalSection.run();
                    };
                case "read":
                case "readwrite":
                    InterProcessReadWriteLock readWriteLock = new InterProcessReadWriteLock(client, path);
                    return newLockCycle(isWriter ? readWriteLock.writeLock() : readWriteLock.readLock());
                case "semaphore":
                    InterProcessSemaphoreV2 semaphore = new InterProcessSemaphoreV2(client, path, capacity);
                    return criticalSection -> {
                        Lease lease = semaphore.acquire();
                        criticalSection.run();
                        lease.close();
                    };
                case "all":
                    List<String> paths = new ArrayList<>();
                    for (int i = 0; i < multiLockSize; i++) {
                        paths.add(path + "-" + i);
                    }
                    return newLockCycle(new InterProcessMultiLock(client, paths));
                default:
                    return newLockCycle(new InterProcessMutex(client, path));
            }
        }

        private Cycle newLockCycle(InterProcessLock lock) {
            return criticalSection -> {
                lock.acquire();
                criticalSection.run();
                lock.release();
            };
        }

        private void runCriticalSection() {
            if (isStopped) {
                return;
            }
            int weight = isWriter ? capacity : 1;
            if (holderWeights.addAndGet(detectorIndex, weight) > capacity) {
                fail("overlap " + root + "/" + lockIndex);
            }
            if (isMeasuring) {
                cycleCount++;
                if (isTimed) {
                    sampler.add(System.nanoTime() - cycleStartNanos);
                }
            }
            if (rampUpGrantsLeft > 0) {
                rampUpGrantsLeft--;
                if (rampUpGrantsLeft == 0) {
                    rampUpLatch.countDown();
                }
            }
            holdLock();
            holderWeights.addAndGet(detectorIndex, -weight);
        }

        private void holdLock() {
            if (holdNanos == 0) {
                return;
            }
            long end = System.nanoTime() + holdNanos;
            for (long remainingNanos = holdNanos; remainingNanos > 0; remainingNanos = end - System.nanoTime()) {
                if (holdNanos >= 1_000_000) {
                    LockSupport.parkNanos(remainingNanos);
                }
            }
        }
    }
}
