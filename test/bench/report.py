"""The Markdown that a run prints."""

import os
import platform
import re
import subprocess
import textwrap
from collections.abc import Iterable
from pathlib import Path

from figures import Finding, Reading, Row, Target
from proxies import LITELLM_VERSION
from rig import Settings, Unavailable, program

COLUMNS = "Scenario", "Measure", "Medians", "Finding (range of rounds)", "Must", "Goal"
VERSION_FLAGS = {
    "nginx": "-v",
    "haproxy": "-v",
    "h2load": "--version",
    "valkey-server": "--version",
    "llama-server": "--version",
}


def version(name: str, flag: str) -> str:
    try:
        done = subprocess.run([program(name), flag], capture_output=True, text=True)
    except Unavailable:
        return "not installed"
    found = re.search(r"(?<=version: )\d+ \S+|\d+\.\d+\.\d+", done.stdout + done.stderr)
    return found[0] if found else "of unknown version"


def preamble(settings: Settings) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    ours = version(str(settings.build / "fairgate"), "--version")
    versions = [
        f"fairgate {ours} ({settings.build.name} build)",
        *(f"{name} {version(name, flag)}" for name, flag in VERSION_FLAGS.items()),
        f"LiteLLM {LITELLM_VERSION}",
    ]
    return (
        "# fairgate's benchmark\n\n"
        f"- Machine: {model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"Linux {platform.release()}, load average {os.getloadavg()[0]:.1f} at the start\n"
        f"- Versions: {', '.join(versions)}\n"
        f"- Method: --rounds {settings.rounds} --seconds {settings.seconds:g}; the proxy on core "
        f"{settings.proxy_core}, all else on core {settings.load_core}; CPU is user and system time"
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(target: Target | None, value: float) -> str:
    if target is None:
        return ""
    return (
        f"{target.sign} {number(target.bound)}: {'met' if target.met_by(value) else '**missed**'}"
    )


def reading_cells(reading: Reading) -> list[str]:
    medians = (f"{name} **{number(each.median)}**" for name, each in reading.figures.items())
    return [", ".join(filter(None, [reading.what, reading.unit])), "; ".join(medians)]


def finding_cells(finding: Finding) -> list[str]:
    values, median = finding.series.values, finding.series.median
    spread = f"({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    figure = " ".join(filter(None, [f"**{number(median)}**", finding.unit, spread]))
    return [
        f"{finding.label}: {figure}",
        verdict(finding.must, median),
        verdict(finding.goal, median),
    ]


def line(*cells: str) -> str:
    return f"| {' | '.join([*cells, *[''] * (len(COLUMNS) - len(cells))])} |"


def table_head() -> str:
    return f"\n{line(*COLUMNS)}\n{'|---' * len(COLUMNS)}|"


def table_lines(scenario: str, rows: Iterable[Row]) -> str:
    """A reading shares its line with the finding that follows it."""
    lines: list[list[str]] = []
    after_reading = False
    for row in rows:
        if isinstance(row, Reading):
            lines.append(reading_cells(row))
        elif after_reading:
            lines[-1] += finding_cells(row)
        else:
            lines.append(["", "", *finding_cells(row)])
        after_reading = isinstance(row, Reading)
    return "\n".join(line("" if n else f"`{scenario}`", *cells) for n, cells in enumerate(lines))


def method(name: str, description: str) -> str:
    item = f"- `{name}`: {' '.join(description.split())}"
    return textwrap.fill(item, 120, subsequent_indent="  ", break_on_hyphens=False)
