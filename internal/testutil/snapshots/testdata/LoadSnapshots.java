import java.io.File;
import org.apache.zookeeper.data.Stat;
import org.apache.zookeeper.server.ZKDatabase;
import org.apache.zookeeper.server.persistence.FileTxnSnapLog;

/**
 * Restores a database from each snapshot directory in its arguments, as a starting server does. The transaction log is
 * in the sibling directory "log". For each argument it prints one line: "ok", or the exception.
 */
public class LoadSnapshots {
    public static void main(String[] snapshotDirectories) {
        for (String name : snapshotDirectories) {
            try {
                loadSnapshot(new File(name));
                System.out.println("ok");
            } catch (Exception e) {
                System.out.println(e.toString().replace('\n', ' '));
            }
        }
        System.exit(0);
    }

    private static void loadSnapshot(File snapshotDirectory) throws Exception {
        File logDirectory = new File(snapshotDirectory.getParentFile(), "log");
        ZKDatabase database = new ZKDatabase(new FileTxnSnapLog(logDirectory, snapshotDirectory));
        try {
            database.loadDataBase();
            resolveAcls(database, "/");
        } finally {
            database.close();
        }
    }

    /** Throws if path or a descendant refers to an id that is missing from the ACL table. */
    private static void resolveAcls(ZKDatabase database, String path) throws Exception {
        database.getACL(path, new Stat());
        for (String child : database.getChildren(path, new Stat(), null)) {
            resolveAcls(database, (path.equals("/") ? "" : path) + "/" + child);
        }
    }
}
