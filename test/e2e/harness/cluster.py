"""A real kube-apiserver, and the clients that reach it directly or through a gateway."""

import contextlib
import json
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from harness import parts
from harness.client import Client, request
from harness.gateway import ANY_PORT
from harness.metrics import Metrics
from harness.objects import Object, backend, bearer, settings
from harness.wire import Fields, Message, Wire, pairs

ADMIN = bearer("admin-token")
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}'
JSON = {"Content-Type": "application/json"}


class Cluster:
    """`folder` is one that test/start-apiserver has filled. A gateway serves with the apiserver's
    own certificate, so the same clients can be pointed at either."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        kubeconfig = yaml.safe_load((folder / "admin.kubeconfig").read_text())
        self.url: str = kubeconfig["clusters"][0]["cluster"]["server"]

    def pair(self, name: str) -> dict[str, str]:
        return {"certFile": f"{self.folder / name}.crt", "keyFile": f"{self.folder / name}.key"}

    def issue(self, name: str, subject: str) -> str:
        """Makes a client certificate that the apiserver trusts, and returns its name."""
        certificate, key = self.pair(name).values()
        command = "openssl req -x509 -config /dev/null -nodes -newkey ed25519"
        command += " -CA ca.crt -CAkey ca.key -addext extendedKeyUsage=clientAuth"
        subprocess.run(
            [*command.split(), "-keyout", key, "-out", certificate, "-subj", subject],
            cwd=self.folder,
            check=True,
            capture_output=True,
        )
        return name

    def tls(self, certificate: str | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.folder / "ca.crt")
        if certificate:
            context.load_cert_chain(*self.pair(certificate).values())
        return context

    def front(
        self, *servers: str, front_proxy: str = "front-proxy-client", **spec: Any
    ) -> list[Object]:
        """A gateway's objects: it has the admin's kubeconfig and verifies client certificates."""
        tls = {**self.pair("serving"), "clientCAFile": str(self.folder / "ca.crt")}
        credentials = {
            "kubeconfig": str(self.folder / "admin.kubeconfig"),
            "frontProxy": self.pair(front_proxy),
        }
        return [
            settings(listeners=[{"address": ANY_PORT, "tls": tls}]),
            backend(*servers or [self.url], protocol="kubernetes", credentials=credentials, **spec),
        ]

    def call(
        self,
        method: str,
        target: str,
        fields: Fields = ADMIN,
        body: Object | None = None,
        *,
        url: str | None = None,
        certificate: str | None = None,
    ) -> Message:
        """One request on a new connection, to the apiserver unless there is a `url`."""
        data = json.dumps(body).encode() if body else None
        with contextlib.closing(Client(url or self.url, self.tls(certificate))) as client:
            return client.start(method, target, [*pairs(fields), *JSON.items()], data).reply()

    def metrics(self) -> Metrics:
        lines = self.call("GET", "/metrics").body.decode().splitlines(keepends=True)
        return Metrics(
            "".join(each for each in lines if each.startswith("apiserver_request_total"))
        )

    def client_flags(self, url: str, credential: str) -> list[str]:
        """For kubectl or the informer. The credential is a NAME-token or a certificate's name."""
        flags = [f"--server={url}", f"--certificate-authority={self.folder}/ca.crt"]
        if credential.endswith("token"):
            return [*flags, f"--token={credential}"]
        certificate, key = self.pair(credential).values()
        return [*flags, f"--client-certificate={certificate}", f"--client-key={key}"]

    def kubectl(
        self, arguments: str, *, url: str | None = None, credential: str = "admin", stdin: str = ""
    ) -> str:
        """Its output, or if it fails, its error."""
        command = [parts.program("kubectl"), "--kubeconfig=/dev/null"]
        command += [
            f"--cache-dir={self.folder}/cache",
            *self.client_flags(url or self.url, credential),
        ]
        done = subprocess.run(
            [*command, *arguments.split()], input=stdin, capture_output=True, text=True, timeout=60
        )
        return done.stdout if done.returncode == 0 else f"failed: {done.stderr}"

    @contextlib.contextmanager
    def having(self, *objects: Object) -> Iterator[None]:
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        try:
            said = self.kubectl("create --validate=false -f -", stdin=manifest)
            assert not said.startswith("failed"), said
            yield
        finally:
            self.kubectl("delete --wait=false --ignore-not-found -f -", stdin=manifest)

    def namespace(self, name: str) -> str:
        """Creates it, and returns the path of its ConfigMaps."""
        self.call("POST", "/api/v1/namespaces", body={"metadata": {"name": name}})
        return f"/api/v1/namespaces/{name}/configmaps"

    def fill(self, path: str, count: int, size: int) -> None:
        """Creates so many ConfigMaps of that size, named n0, n1 and so on."""
        for number in range(count):
            config_map = {"metadata": {"name": f"n{number}"}, "data": {"key": "x" * size}}
            assert self.call("POST", path, body=config_map).status == 201


def whoami(wire: Wire, fields: Fields = ()) -> str | int:
    """The user that the apiserver takes the caller for, or else the status."""
    wire.send(request("POST", REVIEWS, [*pairs(fields), *JSON.items()], REVIEW))
    reply = wire.read_body(wire.read_head())
    return (
        str(reply.json()["status"]["userInfo"]["username"]) if reply.status == 201 else reply.status
    )
