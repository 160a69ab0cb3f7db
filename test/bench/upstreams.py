"""What stands behind the proxy: the benchmark's own upstream, and a real model server."""

import contextlib
import json
import re
from dataclasses import dataclass, replace

from harness.client import Client
from harness.waiting import wait_for
from harness.wire import Message
from rig import Command, Rig, Server, program
from tiny_model import write_model

KIB = 1024
MIB = 1024 * KIB
MODEL = "bench"


@dataclass(frozen=True)
class Engine:
    """A step gives each running stream a token, and takes step + step_per_sequence * streams."""

    slots: int = 10_000
    step: float = 0.002
    step_per_sequence: float = 0


@dataclass(frozen=True)
class Occupancy:
    open: int  # requests in service now
    busy: float  # the integral of `open`, in seconds
    clock: float


def upstream(
    rig: Rig,
    *,
    reply_bytes: int = KIB,
    service: float = 0,
    engine: Engine | None = None,
    under_test: bool = False,
) -> Server:
    options = {"reply_bytes": reply_bytes, "service": service, **vars(engine or Engine())}
    return rig.serve(lambda port: rig.tool("upstream", port=port, **options), under_test=under_test)


def http2_upstream(rig: Rig) -> Server:
    """nginx, which answers every request with 1 KiB."""

    def command(port: int) -> Command:
        site = f"""
            access_log off;
            keepalive_requests 1000000000;
            server {{ listen 127.0.0.1:{port} http2; return 200 {"x" * KIB}; }}
        """
        return nginx_command(rig, port, site)

    return replace(rig.serve(command), h2c=True)


def nginx_command(rig: Rig, port: int, http_block: str) -> Command:
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    text = f"""
        daemon off;
        master_process off;
        pid {port}.pid;
        error_log stderr crit;
        events {{ worker_connections 8192; }}
        http {{
          {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
          {http_block}
        }}
    """
    configuration = rig.write("nginx.conf", text)
    return [program("nginx"), "-e", "stderr", "-p", rig.folder, "-c", configuration]


def get(server: Server, path: str) -> Message:
    with contextlib.closing(Client(server.url)) as client:
        return client.start("GET", path, {"Host": server.address}).reply()


def occupancy(server: Server) -> Occupancy:
    return Occupancy(**json.loads(get(server, "/stats").body))


def requests_in_engine(server: Server) -> float:
    """Those running and those waiting, by the gauges of vLLM or of llama-server."""
    gauges = rb"^(?:vllm:num_|llamacpp:)requests_\S+ (\S+)$"
    return sum(map(float, re.findall(gauges, get(server, "/metrics").body, re.MULTILINE)))


def llama_server(rig: Rig, slots: int, connections: int) -> Server:
    """It has a thread for each connection, so that a flood waits in its queue and shows there."""
    binary, model = program("llama-server"), rig.folder / "model.gguf"
    write_model(model, size=2)
    flags = (
        f"--host 127.0.0.1 --alias {MODEL} --metrics --threads 1 --threads-http {connections} "
        f"--parallel {slots} --ctx-size {256 * slots} --log-disable"
    )
    server = rig.serve(lambda port: [binary, "--model", model, "--port", str(port), *flags.split()])
    wait_for(lambda: get(server, "/health").status == 200, "llama-server to load its model")
    return server
