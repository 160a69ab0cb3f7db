"""A real kube-apiserver under a flood, with its own flow control and behind fairgate."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from figures import Row, at_most
from harness import parts
from harness.client import Client
from harness.cluster import Cluster
from harness.objects import bearer
from harness.waiting import wait_for
from measures import figures, flood_rounds
from rig import BrokenRun, Command, Rig, Server, killed_at_exit, program

SEATS = (600, 120, 40)
OBJECTS, OBJECT_BYTES = 100, 30_000
FLOODERS = 40
READERS = ("noisy", "quiet")
DIRECT = "direct"


@dataclass(frozen=True)
class Turn:
    p99: float
    gets: int
    cores: float
    peak_bytes: int


def kubectl(cluster: Cluster, command: str) -> str:
    if (said := cluster.kubectl(f"-n bench {command}")).startswith("failed"):
        raise BrokenRun(said)
    return said.strip()


def populate(cluster: Cluster) -> None:
    cluster.fill(cluster.namespace("bench"), OBJECTS, OBJECT_BYTES)
    kubectl(cluster, "create role read --verb=get,list --resource=configmaps")
    kubectl(cluster, "create rolebinding read --role=read --group=system:serviceaccounts")
    for name in READERS:
        kubectl(cluster, f"create serviceaccount {name}")


def gateway(rig: Rig, cluster: Cluster, seats: int) -> str:
    certificate, key = cluster.pair("serving").values()

    def command(port: int) -> Command:
        return [
            *(rig.settings.build / "fairgate", "serve", "--threads=1", "--admin=127.0.0.1:0"),
            *(f"--listen=127.0.0.1:{port}", f"--seats={seats}"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
            f"--kubeconfig={cluster.folder}/admin.kubeconfig",
        ]

    return f"https://{rig.serve(command, under_test=True).address}"


def list_flood(rig: Rig) -> Iterator[Row]:
    """One service account keeps 40 LISTs of 3 MB open against a real kube-apiserver, while another
    GETs one object at a time. The apiserver has its default 600 seats and shares a core with
    the load; it is started anew for each turn, so that its peak memory is that turn's."""
    for name in ["etcd", "kube-apiserver", "kubectl", "h2load"]:
        program(name)
    cluster_folder = rig.folder / "cluster"
    cluster_folder.mkdir()
    with parts.kube_apiserver(cluster_folder):
        populate(Cluster(cluster_folder))

    def measure(seats: int | None) -> Turn:
        with Rig(rig.settings) as own:
            own.enter_context(parts.kube_apiserver(cluster_folder))
            cluster = Cluster(cluster_folder)
            tokens = [kubectl(cluster, f"create token {name}") for name in READERS]
            url = gateway(own, cluster, seats) if seats else cluster.url
            return turn(own, cluster, url, *tokens)

    contenders = {DIRECT: None, **{f"fairgate, {seats} seats": seats for seats in SEATS}}
    turns = rig.take_turns(contenders, measure, flood_rounds(rig))
    p99 = figures(turns, lambda each: each.p99 * 1e3)
    yield figures(turns, lambda each: each.gets).row("Quiet GETs")
    yield p99.row("Quiet caller's p99", "ms")
    best = min(p99.keys() - {DIRECT}, key=lambda name: p99[name].median)
    yield p99.ratio(best, DIRECT, goal=at_most(0.5))
    yield figures(turns, lambda each: 100 * each.cores).row("Apiserver's CPU", "%")
    yield figures(turns, lambda each: each.peak_bytes / 2**20).row("Its peak memory", "MiB")


def turn(rig: Rig, cluster: Cluster, url: str, noisy: str, quiet: str) -> Turn:
    path = "/api/v1/namespaces/bench/configmaps"
    port = int(cluster.url.rpartition(":")[2])
    apiserver = Server(int((cluster.folder / f"apiserver-{port}.pid").read_text()), port)
    client = rig.enter_context(contextlib.closing(Client(url, cluster.tls())))
    client.socket.settimeout(parts.START_PATIENCE)

    def get(target: str, token: str) -> int:
        return client.start("GET", target, bearer(token)).reply().status

    wait_for(lambda: get(path, noisy) == get(f"{path}/n0", quiet) == 200, "both readers' rights")
    command = [program("h2load"), "--clients=4", f"--max-concurrent-streams={FLOODERS // 4}"]
    command += ["--duration=300", f"--header=Authorization: Bearer {noisy}", url + path]
    flood = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    rig.enter_context(killed_at_exit(flood))
    time.sleep(1)

    start, cpu = time.monotonic(), apiserver.cpu_seconds()
    waits: list[float] = []
    while len(waits) < 2 or time.monotonic() - start < 20 * rig.settings.seconds:
        asked = time.monotonic()
        if (status := get(f"{path}/n0", quiet)) != 200:
            raise BrokenRun(f"the quiet caller got {status}")
        waits.append(time.monotonic() - asked)
        time.sleep(0.02)
    if flood.poll() is not None:
        raise BrokenRun("the flood ended early")
    cores = (apiserver.cpu_seconds() - cpu) / (time.monotonic() - start)
    peak = Path(f"/proc/{apiserver.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    return Turn(p99, len(waits), cores, int(peak) * 1024)


SCENARIOS = (list_flood,)
