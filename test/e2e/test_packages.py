"""The installed program, the Debian package and the systemd unit, away from the checkout."""

import re
import subprocess

import pytest

from harness import gateway as harness
from harness.gateway import ANY_PORT, BINARY, ROOT, Gateway
from harness.objects import bearer
from harness.parts import program

pytestmark = pytest.mark.slow


def run(name, *arguments):
    result = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def assert_works(tmp_path, monkeypatch):
    def check(prefix):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(harness, "BINARY", prefix / "bin/fairgate")
        example = harness.fairgate("check", "-f", prefix / "share/fairgate/examples/demo.yaml")
        assert example.returncode == 0, example.stderr
        assert "Apache License" in (prefix / "share/doc/fairgate/copyright").read_text()
        demo = Gateway(tmp_path, ["demo", "--listen", ANY_PORT, "--admin", ANY_PORT])
        try:
            assert b"PodList" in demo.get("/api/v1/pods", bearer("alice-key")).body
            assert demo.admin("/").status == 200
        finally:
            demo.stop()

    return check


def test_an_installed_copy_runs_the_demo(tmp_path, assert_works):
    run("cmake", "--install", BINARY.parent, "--prefix", tmp_path / "prefix")
    assert_works(tmp_path / "prefix")


def test_the_debian_package_names_its_libraries_and_runs_the_demo(tmp_path, assert_works):
    run("cpack", "--config", BINARY.parent / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("fairgate_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    for needed in ("ca-certificates", "libssl3", "libnghttp2", "libyaml-cpp"):
        assert needed in depends
    assert "-dev" not in depends
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert (tmp_path / "root/usr/lib/systemd/system/fairgate.service").exists()
    assert_works(tmp_path / "root/usr")


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    text = (ROOT / "deploy/systemd/fairgate.service").read_text()
    unit = tmp_path / "fairgate.service"
    unit.write_text(re.sub(r"(?m)^(Exec\w+)=fairgate ", rf"\1={BINARY} ", text))
    assert "fairgate.service" not in run("systemd-analyze", "verify", unit)
    # The threshold is in tenths: an exposure of 2.0 on systemd's scale from 0 to 10.
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
