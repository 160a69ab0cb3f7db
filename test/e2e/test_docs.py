"""The manual: its links lead somewhere, its examples load, and the README's commands work."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import parts
from harness.gateway import ANY_PORT, ROOT, Gateway, fairgate

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FREE_PORTS = ["--listen", ANY_PORT, "--admin", ANY_PORT]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())


def readme_commands():
    return [line for block in blocks(README, "sh") for line in block.splitlines()]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def kubeconfig(server):
    cluster = {"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": True}}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [cluster],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }


def write_named_files(example, folder, authority):
    """Makes each file that an example refers to."""
    issued = authority.files()
    contents = {
        "crt": Path(issued["certFile"]).read_text(),
        "key": Path(issued["keyFile"]).read_text(),
        "csv": blocks(README, "csv")[0],
        "kubeconfig": yaml.safe_dump(kubeconfig("https://127.0.0.1:1")),
    }
    for field, name in re.findall(r"(\w+File|kubeconfig): ([\w.-]+)", example):
        is_secret = field in ("bearerTokenFile", "passwordFile")
        (folder / name).write_text("secret" if is_secret else contents[name.rpartition(".")[2]])


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in blocks(page, "yaml")
        if re.search(r"(?m)^apiVersion: ", block)
    ],
)
def test_every_example_loads(example, tmp_path, authority):
    write_named_files(example, tmp_path, authority)
    (tmp_path / "example.yaml").write_text(example)
    command = ("simulate", "--workload") if "kind: Workload" in example else ("check", "-f")
    result = fairgate(*command, tmp_path / "example.yaml")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("line", [line for line in readme_commands() if "--kubeconfig" not in line])
def test_the_readmes_commands_work(line, tmp_path, upstream, monkeypatch):
    def localised(text):
        return text.replace("http://127.0.0.1:8000", upstream.url)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "keys.csv").write_text(blocks(README, "csv")[0])
    (tmp_path / "fairgate.yaml").write_text(localised(blocks(README, "yaml")[0]))
    _, *arguments = shlex.split(localised(line))
    if arguments[0] != "serve":
        result = fairgate(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        assert "team-budget" in result.stdout
        return

    upstream.answer_all()
    gateway = Gateway(tmp_path, [*arguments, *FREE_PORTS])
    try:
        body = b'{"model": "m", "messages": [{"role": "user", "content": "Hello"}]}'
        fields = [("Authorization", "Bearer ann-key"), ("Content-Type", "application/json")]
        assert gateway.start("POST", "/v1/chat/completions", fields, body).reply().status == 200
    finally:
        gateway.stop()


@pytest.mark.slow
@pytest.mark.xdist_group("apiserver")
def test_the_readmes_command_for_a_cluster_works(tmp_path, apiserver, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (line,) = [line for line in readme_commands() if "--kubeconfig" in line]
    _, *arguments = shlex.split(line.replace("~/.kube/config", str(apiserver / "admin.kubeconfig")))
    gateway = Gateway(tmp_path, [*arguments, *FREE_PORTS])
    try:
        flags = ["--kubeconfig", "through-fairgate.yaml", "--token", "alice-token"]
        command = [parts.program("kubectl"), *flags, "--cache-dir=cache", "auth", "whoami"]
        assert "alice" in subprocess.check_output(command, text=True, timeout=60)
    finally:
        gateway.stop()
