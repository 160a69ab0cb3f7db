"""The Markdown that a run prints."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from figures import Row, Target
from proxies import LITELLM_VERSION
from rig import Settings, Unavailable, program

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


def heading(name: str, description: str) -> str:
    return f"\n## {name}\n\n{' '.join(description.split())}\n"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(target: Target | None, value: float) -> str:
    if target is None:
        return ""
    return (
        f"{target.sign} {number(target.bound)}: {'met' if target.met_by(value) else '**missed**'}"
    )


def cells(row: Row) -> list[str]:
    values, median = row.series.values, row.series.median
    spread = f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else ""
    verdicts = (verdict(target, median) for target in (row.must, row.goal))
    return [row.label, f"{number(median)} {row.unit}".strip(), spread, *verdicts]


def table(rows: Iterable[Row]) -> str:
    lines = [["Measure", "Median", "Range", "Must", "Goal"], *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
