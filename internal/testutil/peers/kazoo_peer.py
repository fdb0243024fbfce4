"""kazoo's locks, driven by the line protocol that peers.go describes."""

import os
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from kazoo.client import KazooClient
from kazoo.exceptions import LockTimeout
from kazoo.recipe.lock import Lock, ReadLock, WriteLock

ID = "kazoo"
LOCK_CLASSES = {"mutex": Lock, "read": ReadLock, "write": WriteLock}
output_lock = threading.Lock()


class Candidate:
    """An Election with the methods of a lock."""

    def __init__(self, client, path):
        self.client = client
        self.path = path

    def acquire(self, timeout):
        election = self.client.Election(self.path, ID)
        elected = threading.Event()
        self.resign = threading.Event()

        def hold_leadership():
            elected.set()
            self.resign.wait()

        self.thread = threading.Thread(target=election.run, args=[hold_leadership])
        self.thread.start()
        if elected.wait(timeout):
            return True
        election.cancel()
        self.release()
        return False

    def release(self):
        self.resign.set()
        self.thread.join()

    def contenders(self):
        return self.client.Election(self.path).contenders()


class Peer:
    def __init__(self):
        self.executor = ThreadPoolExecutor(1)
        self.own_client = None
        self.patterns = []
        self.recipes = {}
        self.holds = {}

    def get_recipe(self, path, kind):
        """Returns one cached object for each path and kind, as programs use them. It creates path only once."""
        if (path, kind) not in self.recipes:
            client = self.own_client or peers["0"].own_client
            if kind == "election":
                recipe = Candidate(client, path)
            elif kind in LOCK_CLASSES:
                recipe = LOCK_CLASSES[kind](client, path, ID, extra_lock_patterns=self.patterns)
            else:
                recipe = client.Semaphore(path, ID, int(kind))
            self.recipes[path, kind] = recipe
        return self.recipes[path, kind]

    # The methods from here to handle_command have the names of the protocol's commands.
    def connect(self, servers, timeout_millis, user, password):
        if self.own_client:
            self.own_client.stop()
            self.own_client.close()
        self.recipes.clear()
        self.holds.clear()
        sasl_options = {"mechanism": "DIGEST-MD5", "username": user, "password": password} if user else None
        self.own_client = KazooClient(hosts=servers, timeout=int(timeout_millis) / 1000, sasl_options=sasl_options)
        self.own_client.start(timeout=60)

    def node(self, path):
        return path + "/" + self.holds[path].node

    def lock(self, path, kind, timeout_millis):
        recipe = self.get_recipe(path, kind)
        if not recipe.acquire(timeout=int(timeout_millis) / 1000):
            raise LockTimeout
        self.holds[path] = recipe

    def unlock(self, path):
        self.holds.pop(path).release()

    def leader(self, path, kind):
        return self.get_recipe(path, kind).contenders()[0]

    def add_pattern(self, pattern):
        self.patterns.append(pattern)

    def handle_command(self, peer_id, command, *args):
        try:
            response = "ok\t" + (getattr(self, command.replace("-", "_"))(*args) or "")
        except LockTimeout:
            response = "busy"
        except Exception as e:
            response = "failed\t" + repr(e)
        with output_lock:
            print(peer_id, response, sep="\t")


peers = defaultdict(Peer)
for line in sys.stdin:
    fields = line.rstrip("\n").split("\t")
    peer = peers[fields[0]]
    peer.executor.submit(peer.handle_command, *fields)
os._exit(0)  # even if peer threads are blocked
