"""The contenders, each with one thread on the proxy's core.

nginx and HAProxy keep their upstream connections open, log nothing, and do work comparable with
fairgate's: they check a rate limit and a connection limit, and add two headers to each reply.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from harness.objects import Object, backend, make, settings
from harness.waiting import wait_for
from rig import Command, Rig, Server, program
from upstreams import MODEL, nginx_command

LITELLM_VERSION = "1.108.36"
# What LiteLLM downloads unless it is told to use its own copy.
LITELLM_BUNDLED = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairgate"

# Each caller's name is also its token. As service accounts, they belong to workload-low.
NOISY, QUIET = "noisy-caller-0123456789abcdef", "quiet-caller-0123456789abcdef"
GROUP = "system:serviceaccounts"
PLAIN_PATH = "/plain"
UID = "8913d1a8-d4dd-4d65-b8ea-94850231bb4e"
UID_HEADERS = ("X-Kubernetes-PF-FlowSchema-UID", "X-Kubernetes-PF-PriorityLevel-UID")
NEVER_REACHED = 1_000_000  # requests a second


@dataclass(frozen=True)
class Tuning:
    """What a scenario changes in the peers."""

    tls: dict[str, str] | None = None  # certFile and keyFile
    http2: bool = False  # from clients
    bulk: bool = False  # large buffers, for large bodies
    streaming: bool = False  # pass on each piece of a reply as it comes
    tunnels: bool = False  # pass on upgrades


DEFAULT = Tuning()


def nginx(
    rig: Rig,
    upstream: Server,
    tuning: Tuning = DEFAULT,
    *,
    access_log: Path | None = None,
    refusing: bool = False,
) -> Server:
    rate, burst = ("1r/m", "") if refusing else (f"{NEVER_REACHED}r/s", "burst=100000 nodelay")
    extra = [f"add_header {name} {UID} always;" for name in UID_HEADERS]
    if tuning.tls:
        extra += [
            "ssl_protocols TLSv1.3;",
            f"ssl_certificate {tuning.tls['certFile']};",
            f"ssl_certificate_key {tuning.tls['keyFile']};",
            "ssl_buffer_size 4k;" if tuning.streaming else "",
        ]
    if tuning.bulk:
        extra += ["proxy_buffer_size 256k; proxy_buffers 4 256k; client_body_buffer_size 256k;"]
    if tuning.bulk or tuning.streaming:
        extra += ["proxy_buffering off; proxy_request_buffering off;"]
    listener = ("ssl" if tuning.tls else "") + (" http2" if tuning.http2 else "")
    # Only its gRPC module speaks HTTP/2 to a server.
    passing = "grpc_pass grpc://pool" if upstream.h2c else "proxy_pass http://pool"
    connection = "upgrade; proxy_set_header Upgrade $http_upgrade" if tuning.tunnels else '""'

    def command(port: int) -> Command:
        text = f"""
            access_log {f"{access_log} combined buffer=64k" if access_log else "off"};
            keepalive_requests 1000000000;
            client_max_body_size 0;
            limit_req_zone $binary_remote_addr zone=rate:1m rate={rate};
            limit_req zone=rate {burst};
            limit_req_status 429;
            limit_conn_zone $binary_remote_addr zone=open:1m;
            limit_conn open 10000;
            {" ".join(extra)}
            upstream pool {{
              server {upstream.address};
              keepalive 1024;
              keepalive_requests 1000000000;
            }}
            server {{
              listen 127.0.0.1:{port} backlog=4096 {listener};
              location / {{
                {passing};
                proxy_http_version 1.1;
                proxy_set_header Connection {connection};
              }}
            }}
        """
        return nginx_command(rig, port, text)

    return rig.serve(command, under_test=True, tls=bool(tuning.tls))


def haproxy(
    rig: Rig, upstream: Server, tuning: Tuning = DEFAULT, *, seats: int = 0, reuse: bool = True
) -> Server:
    """With `seats`, requests beyond that many wait in its first-come queue."""
    tls, protocol = "", "proto h2" if upstream.h2c else ""
    if tuning.tls:
        pair = "".join(Path(file).read_text() for file in tuning.tls.values())
        tls = (
            f"ssl crt {rig.write('haproxy.pem', pair)} alpn {'h2' if tuning.http2 else 'http/1.1'}"
        )

    def command(port: int) -> Command:
        text = f"""
            global
              nbthread 1
              maxconn 4096
              {"tune.bufsize 262144" if tuning.bulk else ""}
            defaults
              mode http
              timeout connect 5s
              timeout client 60s
              timeout server 60s
              timeout queue 60s
              option abortonclose
              {"option http-no-delay" if tuning.streaming else ""}
            listen proxy
              bind 127.0.0.1:{port} {tls}
              stick-table type ip size 1k expire 1m store http_req_rate(1s),conn_cur
              http-request track-sc0 src
              http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {NEVER_REACHED} }}
              http-request deny deny_status 429 if {{ sc_conn_cur(0) gt 10000 }}
              http-response add-header {UID_HEADERS[0]} {UID}
              http-response add-header {UID_HEADERS[1]} {UID}
              {"http-reuse always" if reuse else "option http-server-close"}
              server upstream {upstream.address} maxconn {seats} {protocol}
        """
        return [program("haproxy"), "-db", "-f", rig.write("haproxy.cfg", text.rstrip() + "\n")]

    return rig.serve(command, under_test=True, tls=bool(tuning.tls))


def peers(rig: Rig, upstream: Server, tuning: Tuning = DEFAULT) -> dict[str, Server]:
    return {"nginx": nginx(rig, upstream, tuning), "HAProxy": haproxy(rig, upstream, tuning)}


def relay(rig: Rig, upstream: Server) -> Server:
    return rig.serve(
        lambda port: rig.tool("relay", port=port, upstream=upstream.port), under_test=True
    )


def tenant(number: int | str) -> str:
    return f"tenant-{number:0>8}"


def user_of(token: str) -> str:
    return f"system:serviceaccount:bench:{token}"


def manifests(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=yaml.CSafeDumper, explicit_start=True)


def rate_limit(**spec: Any) -> Object:
    return make("RateLimit", "bench", spec)


def fairgate(
    rig: Rig,
    upstream: Server,
    *objects: Object,
    protocol: str = "kubernetes",
    seats: int | str = 600,
    tls: dict[str, str] | None = None,
    store: Object | None = None,
    flags: Sequence[str] = (),
    keys: bool = True,
    tenants: int = 0,
    admin_port: int = 0,
    file: Path | None = None,
) -> Server:
    """It has the protocol's built-in schemas and levels, and with `keys` a token file, in which
    that many `tenants` follow the two callers. The configuration is written to `file`, if given."""
    names = NOISY, QUIET, *map(tenant, range(tenants))
    tokens = "".join(f"{name},{user_of(name)},{name},{GROUP}\n" for name in names)
    path = file or rig.write("fairgate.yaml", "")
    routes: Object = {"passPaths": [PLAIN_PATH]} if protocol == "inference" else {}

    def command(port: int) -> Command:
        gateway = settings(
            listeners=[{"address": f"127.0.0.1:{port}", **({"tls": tls} if tls else {})}],
            admin={"address": f"127.0.0.1:{admin_port}"},
            authentication={"tokenFile": str(rig.write("tokens.csv", tokens))} if keys else {},
            **({"store": store} if store else {}),
        )
        pool = backend(upstream.url, protocol=protocol, seats=seats, **routes)
        path.write_text(manifests([gateway, pool, *objects]))
        return [rig.settings.build / "fairgate", "serve", "-f", path, "--threads", "1", *flags]

    return rig.serve(command, under_test=True, tls=bool(tls))


def reconfigure(server: Server, file: Path, text: str) -> None:
    """Returns once the gateway has reloaded its file with this text."""

    def reloads() -> int:
        return server.log.read_text().count("reloaded the configuration")

    before = reloads()
    # The gateway watches the file, and must not find it half written.
    draft = file.with_suffix(".new")
    draft.write_text(text)
    draft.replace(file)
    os.kill(server.pid, signal.SIGHUP)
    wait_for(lambda: reloads() > before, "the reload", timeout=60)


def installed_litellm() -> Path:
    """Its many dependencies get a venv of their own."""
    venv = CACHE / f"litellm-{LITELLM_VERSION}"
    if not (venv / ".complete").exists():
        print(f"installing LiteLLM into {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        install: Command = [venv / "bin/pip", "install", "-q", f"litellm[proxy]=={LITELLM_VERSION}"]
        subprocess.run(install, check=True, stdout=sys.stderr)
        (venv / ".complete").touch()
    return venv / "bin/litellm"


def litellm(rig: Rig, upstream: Server) -> Server:
    """At its lightest: one key, and no database, budget or log. It fetches and reports nothing."""
    parameters = {"model": f"openai/{MODEL}", "api_base": f"{upstream.url}/v1", "api_key": "none"}
    configuration = {
        "model_list": [{"model_name": MODEL, "litellm_params": parameters}],
        "general_settings": {"master_key": NOISY},
    }
    file = rig.write("litellm.yaml", yaml.safe_dump(configuration))
    command: Command = [installed_litellm(), "--config", file, "--host", "127.0.0.1"]
    environment = {
        **{f"LITELLM_LOCAL_{data}": "True" for data in LITELLM_BUNDLED},
        "LITELLM_TELEMETRY_DISABLED": "True",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MODE": "PRODUCTION",
    }
    return rig.serve(
        lambda port: [*command, "--port", str(port)],
        under_test=True,
        environment=environment,
    )
