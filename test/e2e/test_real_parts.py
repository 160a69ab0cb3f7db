"""kubectl through the gateway to a real kube-apiserver, and chats with a real llama-server."""

import base64
import json
import ssl
import subprocess

import pytest
import yaml

from harness import parts
from harness.objects import backend, bearer, settings
from harness.waiting import wait_for

pytestmark = pytest.mark.slow
on_apiserver = pytest.mark.xdist_group("apiserver")
on_llama = pytest.mark.xdist_group("llama")


class Kubectl:
    """kubectl with the kubeconfig that the gateway wrote."""

    def __init__(self, gateway, kubeconfig):
        self.gateway = gateway
        self.command = [parts.program("kubectl"), f"--kubeconfig={kubeconfig}"]
        self.command.append(f"--cache-dir={kubeconfig.parent}/cache")
        (cluster,) = yaml.safe_load(kubeconfig.read_text())["clusters"]
        self.authority = base64.b64decode(cluster["cluster"]["certificate-authority-data"]).decode()

    def run(self, arguments, token="admin-token", stdin=""):
        command = [*self.command, f"--token={token}", *arguments.split()]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)

    def __call__(self, arguments, **options):
        result = self.run(arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture
def kubectl(serve, apiserver, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    gateway = serve(
        *["--kubeconfig", apiserver / "admin.kubeconfig", "--write-kubeconfig", kubeconfig],
        settings(authentication={"tokenFile": str(apiserver / "tokens.csv")}),
    )
    assert gateway.url.startswith("https://")
    return Kubectl(gateway, kubeconfig)


def config_map(name, value):
    metadata = {"name": name, "namespace": "default"}
    return json.dumps(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": value}}
    )


@on_apiserver
def test_kubectl_applies_gets_and_deletes(kubectl):
    assert "created" in kubectl("apply -f -", stdin=config_map("applied", "small"))
    assert "configured" in kubectl("apply -f -", stdin=config_map("applied", "changed"))
    assert kubectl("get configmap applied -o jsonpath={.data.key}") == "changed"

    large = "x" * 900_000  # the apiserver compresses a reply of this size
    kubectl("apply --server-side -f -", stdin=config_map("large", large))
    assert kubectl("get configmap large -o jsonpath={.data.key}") == large
    kubectl("delete configmap applied large")
    assert "NotFound" in kubectl.run("get configmap applied").stderr


@on_apiserver
def test_kubectl_watches_without_holding_a_seat(kubectl, tmp_path):
    kubectl("apply -f -", stdin=config_map("watched", "before"))
    log = tmp_path / "watch.log"
    watch = "--token=admin-token get configmap watched --watch -o jsonpath={.data.key}"
    with parts.running(
        [*kubectl.command, *watch.split()], log, lambda: "before" in log.read_text()
    ):
        kubectl("apply -f -", stdin=config_map("watched", "after"))
        wait_for(lambda: "after" in log.read_text(), "the event")
        kubectl.gateway.wait_until(seats=0)


@on_apiserver
def test_the_apiserver_judges_each_caller_and_nobody_runs_as_the_gateway(kubectl):
    whoami = "auth whoami -o jsonpath={.status.userInfo.username}"
    assert kubectl(whoami, token="alice-token") == "alice"
    assert 'User "alice" cannot list' in kubectl.run("get secrets", token="alice-token").stderr
    assert "must be logged in" in kubectl.run("get secrets", token="wrong").stderr

    anyone = ssl.create_default_context(cadata=kubectl.authority)
    reply = kubectl.gateway.connect(anyone).start("GET", "/api/v1/secrets").reply()
    assert reply.refusal == (403, None)
    assert "system:anonymous" in reply.json()["message"]

    levels = {entry["user"]: entry.get("priorityLevel") for entry in kubectl.gateway.access_log()}
    assert levels["alice"] == "global-default"


def chat(gateway, max_tokens):
    body = {
        "model": "tiny",
        "messages": [{"role": "user", "content": "Héllo, 世界"}],
        "max_tokens": max_tokens,
        "stream": True,
    }
    fields = {"Content-Type": "application/json", **bearer("alice-key")}
    return gateway.start("POST", "/v1/chat/completions", fields, json.dumps(body).encode())


@pytest.fixture
def guarded_llama(serve, llama, keys):
    return serve(
        backend(llama, seats=1, passPaths=["/slots"]), settings(authentication={"tokenFile": keys})
    )


@on_llama
def test_streamed_chats_take_turns_on_one_seat(guarded_llama):
    for client in [chat(guarded_llama, 50) for _ in range(20)]:
        reply = client.reply()
        assert reply.status == 200, reply.body
        assert reply["Content-Type"].startswith("text/event-stream")
        *events, last = (
            e.removeprefix("data: ") for e in reply.body.decode().strip().split("\n\n")
        )
        assert last == "[DONE]"
        choices = [json.loads(event)["choices"][0] for event in events]
        assert len("".join(choice["delta"].get("content") or "" for choice in choices)) == 50
        assert choices[-1]["finish_reason"] == "length"


@on_llama
def test_a_client_that_leaves_stops_the_generation(guarded_llama):
    client = chat(guarded_llama, 8000)
    assert client.read_head().status == 200
    assert client.read_chunk().startswith(b"data: ")
    client.close()

    def idle_slots():
        slots = guarded_llama.get("/slots", bearer("alice-key")).json()
        return not any(slot["is_processing"] for slot in slots) and slots

    tokens = [
        token for slot in wait_for(idle_slots, "idle slots") for token in slot.get("next_token", [])
    ]
    assert 0 < max(token["n_decoded"] for token in tokens) < 8000
