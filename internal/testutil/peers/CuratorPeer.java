import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Method;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import javax.security.auth.login.AppConfigurationEntry;
import javax.security.auth.login.Configuration;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMultiLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.locks.Lease;
import org.apache.curator.framework.recipes.locks.Revoker;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's locks, driven by the line protocol that peers.go describes. */
public final class CuratorPeer {
    private static final String ID = "curator";

    private static volatile CuratorFramework sharedClient;

    private final String peerId;
    // Curator's locks are owned by the thread that acquired them.
    private final Executor executor = Executors.newSingleThreadExecutor();
    private final Map<String, AutoCloseable> holds = new HashMap<>();
    private final Map<String, String> nodePaths = new HashMap<>();
    private final Map<String, InterProcessReadWriteLock> writers = new HashMap<>();
    private final Map<String, CountDownLatch> revocations = new HashMap<>();
    // The paths whose last lock command has been followed by no SUSPENDED or LOST.
    private final Set<String> validPaths = ConcurrentHashMap.newKeySet();
    private CuratorFramework client = sharedClient;
    private boolean hasOwnClient;

    private CuratorPeer(String peerId) {
        this.peerId = peerId;
        if (client != null) {
            addLossListener();
        }
    }

    public static void main(String[] args) throws Exception {
        Map<String, CuratorPeer> peers = new HashMap<>();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] fields = line.split("\t", -1);
            CuratorPeer peer = peers.computeIfAbsent(fields[0], CuratorPeer::new);
            peer.executor.execute(() -> System.out.println(fields[0] + "\t" + peer.handleCommand(fields)));
        }
        System.exit(0); // even if peer threads are blocked
    }

    private String handleCommand(String[] fields) {
        try {
            return runCommand(fields[1], fields[2], fields);
        } catch (Exception e) {
            return "failed\t" + e.toString().replace('\n', ' ');
        }
    }

    private String runCommand(String command, String path, String[] fields) throws Exception {
        switch (command) {
            case "connect":
                connect(fields[2], Integer.parseInt(fields[3]), fields[4], fields[5]);
                return "ok";
            case "check":
                return "ok\t" + validPaths.contains(path);
            case "node":
                return "ok\t" + nodePaths.get(path);
            case "lock":
                validPaths.add(path);
                AutoCloseable hold = acquireRecipe(path, fields[3], Long.parseLong(fields[4]));
                holds.put(path, hold);
                return hold == null ? "busy" : "ok";
            case "unlock":
                holds.remove(path).close();
                return "ok";
            case "downgrade":
                InterProcessLock reader = writers.remove(path).readLock();
                reader.acquire();
                holds.put(path, reader::release).close();
                return "ok";
            case "leader":
                return "ok\t" + getLeaderId(path, fields[3]);
            case "await-revoke":
                revocations.get(path).await();
                return "ok";
            case "revoke":
                String holder = new InterProcessMutex(client, path).getParticipantNodes().iterator().next();
                Revoker.attemptRevoke(client, holder);
                return "ok";
            default:
                throw new IllegalArgumentException("unknown command " + command);
        }
    }

    private void connect(String servers, int timeoutMillis, String user, String password) throws Exception {
        if (hasOwnClient) {
            client.close();
        }
        holds.clear();
        if (!user.isEmpty()) {
            setDigestCredentials(user, password);
        }
        client = CuratorFrameworkFactory.builder()
                .connectString(servers)
                .sessionTimeoutMs(timeoutMillis)
                .connectionTimeoutMs(timeoutMillis)
                .ensembleTracker(false)
                .defaultData(ID.getBytes(UTF_8))
                .retryPolicy(new ExponentialBackoffRetry(100, 3))
                .build();
        hasOwnClient = true;
        addLossListener();
        client.start();
        client.blockUntilConnected();
        if (peerId.equals("0")) {
            sharedClient = client;
        }
    }

    private void addLossListener() {
        client.getConnectionStateListenable().addListener((ignored, state) -> {
            if (!state.isConnected()) {
                validPaths.clear();
            }
        });
    }

    /** Sets the credentials of every later session of this process. */
    private static void setDigestCredentials(String user, String password) {
        Configuration.setConfiguration(new Configuration() {
            @Override
            public AppConfigurationEntry[] getAppConfigurationEntry(String name) {
                return new AppConfigurationEntry[] {new AppConfigurationEntry(
                        "org.apache.zookeeper.server.auth.DigestLoginModule",
                        AppConfigurationEntry.LoginModuleControlFlag.REQUIRED,
                        Map.of("username", user, "password", password))};
            }
        });
    }

    /** Reads the leader's id through a recipe that is never started, and so creates no znode. */
    private String getLeaderId(String path, String kind) throws Exception {
        if (kind.equals("election")) {
            return new LeaderLatch(client, path).getLeader().getId();
        }
        return new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
            @Override
            public void takeLeadership(CuratorFramework ignored) {}
        }).getLeader().getId();
    }

    /** Returns a handle that releases the lock, or null after timeoutMillis. */
    @SuppressWarnings("deprecation")
    private AutoCloseable acquireRecipe(String path, String kind, long timeoutMillis) throws Exception {
        switch (kind) {
            case "mutex":
                return acquireMutex(path, new InterProcessMutex(client, path), timeoutMillis);
            case "read":
                return acquireMutex(path, new InterProcessReadWriteLock(client, path).readLock(), timeoutMillis);
            case "write":
                writers.put(path, new InterProcessReadWriteLock(client, path));
                return acquireMutex(path, writers.get(path).writeLock(), timeoutMillis);
            case "multi":
                return acquireLock(new InterProcessMultiLock(client, List.of(path.split(","))), timeoutMillis);
            case "election":
                return acquireLeadership(new LeaderLatch(client, path, ID), timeoutMillis);
            case "semaphore-mutex":
                return acquireLock(new InterProcessSemaphoreMutex(client, path), timeoutMillis);
            case "old-semaphore":
                return new org.apache.curator.framework.recipes.locks.InterProcessSemaphore(client, path, 2)
                        .acquire(timeoutMillis, MILLISECONDS);
            default:
                return acquirePermit(path, Integer.parseInt(kind), timeoutMillis);
        }
    }

    private AutoCloseable acquireMutex(String path, InterProcessMutex lock, long timeoutMillis) throws Exception {
        CountDownLatch revoked = new CountDownLatch(1);
        lock.makeRevocable(ignored -> revoked.countDown());
        revocations.put(path, revoked);
        AutoCloseable hold = acquireLock(lock, timeoutMillis);
        Method getLockPath = InterProcessMutex.class.getDeclaredMethod("getLockPath"); // it is protected
        getLockPath.setAccessible(true);
        nodePaths.put(path, (String) getLockPath.invoke(lock));
        return hold;
    }

    private AutoCloseable acquirePermit(String path, int permitCount, long timeoutMillis) throws Exception {
        Lease lease = new InterProcessSemaphoreV2(client, path, permitCount).acquire(timeoutMillis, MILLISECONDS);
        if (lease != null) {
            nodePaths.put(path, path + "/leases/" + lease.getNodeName());
        }
        return lease;
    }

    private static AutoCloseable acquireLock(InterProcessLock lock, long timeoutMillis) throws Exception {
        return lock.acquire(timeoutMillis, MILLISECONDS) ? lock::release : null;
    }

    private static AutoCloseable acquireLeadership(LeaderLatch latch, long timeoutMillis) throws Exception {
        latch.start();
        if (latch.await(timeoutMillis, MILLISECONDS)) {
            return latch;
        }
        latch.close();
        return null;
    }
}
