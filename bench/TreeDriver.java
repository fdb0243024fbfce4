import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.retry.ExponentialBackoffRetry;

/**
 * Watches a subtree with CuratorCache, as treewatcher.go does with WatchTree.
 *
 * <p>Each line of input gets one line of output: "ok" and any results, or "error" and a cause. The
 * commands are "start" with an address, a root and a lock count, "next" and "stop". The program
 * ends with its input.
 */
public final class TreeDriver {
    private final BlockingQueue<Instant> changeTimes = new LinkedBlockingQueue<>();
    private CuratorFramework client;
    private CuratorCache cache;

    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        TreeDriver driver = null;
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            String[] fields = line.split(" ");
            try {
                switch (fields[0]) {
                    case "start":
                        driver = new TreeDriver();
                        System.out.println(driver.start(fields[1], fields[2], Integer.parseInt(fields[3])));
                        break;
                    case "next":
                        System.out.println("ok " + ChronoUnit.NANOS.between(Instant.EPOCH, driver.changeTimes.take()));
                        break;
                    case "stop":
                        driver.cache.close();
                        driver.client.close();
                        driver = null;
                        System.out.println("ok");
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

    /** Returns the nanoseconds until the cache is initialized, and the bytes that it retains. */
    private String start(String addr, String root, int lockCount) throws InterruptedException {
        client = CuratorFrameworkFactory.builder()
                .connectString(addr)
                .ensembleTracker(false)
                .retryPolicy(new ExponentialBackoffRetry(1000, 3))
                .build();
        client.start();
        client.blockUntilConnected();
        long bytesBefore = measureLiveBytes();

        long startNanos = System.nanoTime();
        CountDownLatch initialized = new CountDownLatch(1);
        cache = CuratorCache.build(client, root);
        cache.listenable().addListener(CuratorCacheListener.builder().forInitialized(initialized::countDown).build());
        cache.start();
        initialized.await();
        long elapsedNanos = System.nanoTime() - startNanos;

        int expectedSize = 1 + 2 * lockCount; // the root, and each lock's parent and holder
        if (cache.size() != expectedSize) {
            return "error the cache has " + cache.size() + " znodes, expected " + expectedSize;
        }
        long bytes = measureLiveBytes() - bytesBefore;
        cache.listenable().addListener((type, oldData, data) -> changeTimes.add(Instant.now()));
        return "ok " + elapsedNanos + " " + bytes;
    }

    private static long measureLiveBytes() {
        System.gc();
        System.gc();
        return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    }
}
