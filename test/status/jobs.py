"""Starts jobs of rank.c, on loopback or on shaped hosts, and asks for their status."""

import itertools
import json
import os
import queue
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

RECEIVE, TENSOR_SUM, SEND, DATA_SUM, WORLD_SUM = range(5)
PORTS = itertools.count(20000)
PATIENCE_S = 240


def shell(command):
    subprocess.run(["sh", "-ec", command], check=True)


@dataclass
class Job:
    """A context that ends its ranks. With `rates` in Mb/s, each rank has a host and a link."""

    build: Path
    tensor: int = 1
    pipeline: int = 1
    data: int = 1
    hosts: int = 1
    step_us: int = 20000
    floats: int = 4
    has_world: bool = True
    faults: dict = field(default_factory=dict)  # by rank: a fault and a call
    slower: dict = field(default_factory=dict)  # by rank: the factor of its step
    rates: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)

    @property
    def size(self):
        return self.tensor * self.pipeline * self.data

    def __enter__(self):
        self.port = next(PORTS)
        self.lines = queue.Queue()
        source, sink = os.pipe()
        self.ranks = [self.start(rank, sink) for rank in range(self.size)]
        os.close(sink)
        threading.Thread(target=self.read, args=[source], daemon=True).start()
        try:
            if self.rates:
                self.make_links()
            for rank in self.ranks:
                rank.stdin.write(b"\n")
            self.await_lines("ready", self.size)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for rank in self.ranks:
            rank.kill()
        for rank in self.ranks:
            rank.wait()
            rank.stdin.close()

    def start(self, rank, stderr):
        step_us = round(self.step_us * self.slower.get(rank, 1))
        shape = [self.tensor, self.pipeline, self.data, step_us, self.floats, int(self.has_world)]
        command = [self.build / "test/status/rank", *shape, *self.faults.get(rank, [])]
        settings = {
            "RANK": str(rank),
            "WEFT_DEVICE": "host",
            "NCCL_CONF_FILE": os.devnull,
            "NCCL_IB_DISABLE": "1",
            "NCCL_HOSTID": f"n{rank if self.rates else rank * self.hosts // self.size}",
            "NCCL_SOCKET_IFNAME": "eth0" if self.rates else "lo",
            "NCCL_COMM_ID": f"{'10.79.0.1' if self.rates else '127.0.0.1'}:{self.port}",
        }
        return subprocess.Popen(
            (["unshare", "--net"] if self.rates else []) + list(map(str, command)),
            env=os.environ | settings | self.settings,
            stdin=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
        )

    def inside(self, rank):
        return ["nsenter", f"--net=/proc/{self.ranks[rank].pid}/ns/net"] if self.rates else []

    def make_links(self):
        shell(f"ip link add s{self.port} up type bridge")
        for rank, process in enumerate(self.ranks):
            while os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
                os.sched_yield()
            port, inside = f"p{self.port}-{rank}", " ".join(self.inside(rank))
            shell(f"""ip link add {port} type veth peer name eth0 netns {process.pid}
                ip link set {port} master s{self.port} up
                {inside} sh -ec 'ip link set lo up; ip link set eth0 up
                    ip address add 10.79.0.{rank + 1}/24 dev eth0'""")
            self.shape(rank, self.rates[rank], self.rates[rank])

    def shape(self, rank, out_rate, in_rate):
        limit = "root tbf burst 16k latency 20ms rate"
        shell(f"""tc qdisc replace dev p{self.port}-{rank} {limit} {in_rate}mbit
            {" ".join(self.inside(rank))} tc qdisc replace dev eth0 {limit} {out_rate}mbit""")

    def read(self, source):
        with open(source, errors="replace") as lines:
            for line in lines:
                self.lines.put(line.rstrip("\n"))

    def line(self, seconds=PATIENCE_S):
        return self.lines.get(timeout=seconds)

    def await_lines(self, wanted, count=1):
        """Keeps all others, such as a slow init's reports, in `passed`."""
        self.passed = getattr(self, "passed", [])
        while self.passed.count(wanted) < count:
            self.passed.append(self.line())

    def name(self, rank):
        """How messages name the rank's process."""
        return f"pid {self.ranks[rank].pid}, job rank {rank})"

    def status(self, *options, rank=0):
        weft = [self.build / "tools/weft", "status", *options, str(self.ranks[rank].pid)]
        # A process listens from its monitor's first tick on, which may come after its first calls.
        for _ in range(100):
            result = subprocess.run(self.inside(rank) + weft, capture_output=True, check=False)
            if result.returncode == 0:
                return result.stdout
            time.sleep(0.1)
        raise AssertionError(result.stderr)

    def picture(self, *options, rank=0):
        return json.loads(self.status("--json", *options, rank=rank))

    def findings(self, *options):
        return [(it["kind"], it["job_rank"]) for it in self.picture(*options)["findings"]]
