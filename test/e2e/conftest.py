"""Fixtures. Every gateway that a test starts is checked for leaked seats and a clean exit."""

import contextlib
import hashlib
import resource
import socket
import ssl
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import http2, parts
from harness.certificates import Authority
from harness.gateway import ANY_PORT, Gateway, serve_arguments
from harness.limits import Valkey
from harness.objects import Object, backend
from harness.upstream import Upstream


def pytest_configure() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@pytest.fixture
def new_upstream() -> Iterator[Callable[..., Upstream]]:
    with contextlib.ExitStack() as stack:

        def start(tls: ssl.SSLContext | None = None) -> Upstream:
            started = Upstream(tls)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def upstream(new_upstream: Callable[..., Upstream]) -> Upstream:
    return new_upstream()


@pytest.fixture
def serve(
    tmp_path: Path, new_upstream: object, new_http2_upstream: object
) -> Iterator[Callable[..., Gateway]]:
    """Starts `fairgate serve` with any mix of objects and flags.

    Depending on new_upstream makes upstreams outlive it, so that their end hides no leaked seat.
    """
    with contextlib.ExitStack() as stack:

        def start(*given: Object | str | Path) -> Gateway:
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            started = Gateway(folder, serve_arguments(folder, given))
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def new_http2_upstream() -> Iterator[Callable[..., http2.Http2Upstream]]:
    with contextlib.ExitStack() as stack:

        def start(tls: ssl.SSLContext | None = None, **options: int) -> http2.Http2Upstream:
            started = http2.Http2Upstream(tls, **options)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def connect2(serve: object) -> Iterator[Callable[..., http2.Connection]]:
    """Opens an HTTP/2 connection to a gateway, which closes before the gateway is stopped."""
    with contextlib.ExitStack() as stack:

        def start(gateway: Gateway, tls: ssl.SSLContext | None = None) -> http2.Connection:
            started = http2.connect(gateway.url, tls)
            stack.callback(started.close)
            return started

        yield start


@pytest.fixture
def gateway(serve: Callable[..., Gateway], upstream: Upstream) -> Gateway:
    """`upstream` behind a gateway with every default, which makes it an inference backend."""
    return serve("--upstream", upstream.url)


@pytest.fixture
def kube(serve: Callable[..., Gateway], upstream: Upstream) -> Gateway:
    """`upstream` as a kubernetes backend."""
    return serve(backend(upstream.url, protocol="kubernetes"))


@pytest.fixture
def demo(tmp_path: Path) -> Iterator[Gateway]:
    gateway = Gateway(tmp_path, ["demo", "--listen", ANY_PORT, "--admin", ANY_PORT])
    yield gateway
    gateway.stop()


@pytest.fixture
def authority(tmp_path: Path) -> Authority:
    return Authority(tmp_path / "authority")


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The folder with a real apiserver's credentials. Its tests share xdist_group("apiserver")."""
    folder = tmp_path_factory.mktemp("apiserver")
    with parts.kube_apiserver(folder):
        yield folder


@pytest.fixture(scope="session")
def llama(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The URL of a real llama-server. Its tests share xdist_group("llama")."""
    with parts.llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture
def valkey(tmp_path: Path) -> Iterator[Valkey]:
    server = Valkey(tmp_path)
    yield server
    server.kill()


@pytest.fixture
def dead_url() -> Iterator[str]:
    """A server that refuses connections, on a port that nothing else can take meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def keys(tmp_path: Path) -> str:
    """A token file, in which NAME-key is the token of alice, bob and admin."""
    path = tmp_path / "keys.csv"
    path.write_text(
        'alice-key,alice,1,"team-a,developers"\n'
        f"sha256:{hashlib.sha256(b'bob-key').hexdigest()},bob,2,team-b\n"
        "admin-key,admin,3,system:masters\n"
    )
    return str(path)
