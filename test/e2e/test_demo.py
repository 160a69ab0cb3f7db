"""The demo, driven by the very lines that it prints."""

import os
import re
import subprocess

from harness.waiting import wait_for


def run(line):
    result = subprocess.run(
        ["bash", "-c", line],
        env={**os.environ, "no_proxy": "127.0.0.1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )
    assert result.returncode == 0, (line, result.stdout)
    return result.stdout


def test_the_printed_lines_show_the_headers_a_refusal_and_fair_queuing(demo):
    lines = wait_for(lambda: re.findall(r"(?m)^  (curl .*)$", demo.stdout), "the curl lines")
    for line in lines:
        assert set(re.findall(r"https?://[\w.:-]+", line)) <= {*demo.urls, demo.admin_url}, line
    output = "\n".join(map(run, lines)).lower()

    assert "x-kubernetes-pf-flowschema-uid" in output
    assert "x-fairgate-priority-level" in output
    assert "429" in output
    assert '"message"' in output
    assert "data: [done]" in output
    assert output.count('"total_tokens":30') == output.count('"code":"token-budget"') == 1
    assert demo.metrics().apf("rejected_requests_total") == 1
    finished = re.findall(r"(?m)^(alice|bob).*: +([\d.]+) s$", output)
    seconds = {caller: float(time) for caller, time in finished}
    assert seconds["alice"] < seconds["bob"] / 2
