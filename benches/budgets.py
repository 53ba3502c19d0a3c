#!/usr/bin/env python3
"""Measures whole jobs against their budgets of time and memory. Exits 1 if one is missed.

The budgets are for two cores. Give it a release build on an idle machine.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20


@dataclass
class Run:
    seconds: float
    # The largest of the processes, so under a launcher the hungriest rank.
    mebibytes: float
    findings: list[dict[str, Any]]


def run(*command: object) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        words = [str(word) for word in (*command, "--out", f"{folder}/run")]
        errors = Path(folder, "stderr")
        start = time.monotonic()
        with errors.open("w") as file:
            process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):
            sys.exit(f"{' '.join(words)} exited with {process.returncode}:\n{errors.read_text()}")
        # A child's peak counts what its parent held when it forked, so a huge record is not read in here.
        with Path(folder, "run/results.json").open() as file:
            head = file.read(8 * MIB)
        findings, _ = json.JSONDecoder().raw_decode(head[head.index('"findings":') + len('"findings":') :].lstrip())
        return Run(seconds, usage.ru_maxrss * 1024 / MIB, findings)


def within(name: str, values: list[float], budget: float, unit: str) -> bool:
    worst = max(values)
    figures = f"median {statistics.median(values):.3g}, worst {worst:.3g} {unit} of {len(values)}"
    print(f"{name:44} {figures}; budget {budget:g}{'' if worst <= budget else '  MISSED'}", flush=True)
    return worst <= budget


def main_job(binary: Path, rounds: int) -> list[bool]:
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    runs = [run("mpirun", "--oversubscribe", "-n", 16, binary, "--backend", "host") for _ in range(rounds)]
    blames = [sum(f["severity"] != "info" and f["kind"] != "noisy" for f in each.findings) for each in runs]
    return [
        within("default 16-rank job", [each.seconds for each in runs], 30, "s"),
        within("  memory of a rank", [each.mebibytes for each in runs], 300, "MiB"),
        within("  findings that blame something", [float(count) for count in blames], 0, "findings"),
    ]


def write_matrix(path: Path, ranks: int) -> None:
    """Simulated nodes of 16 with 2% of noise, in which rank 5 sends at half speed."""
    noise = random.Random(ranks)
    with path.open("w") as file:
        for source in range(ranks):
            tiers = (55 if source // 16 == target // 16 else 24 for target in range(ranks))
            row = (tier * noise.gauss(1, 0.02) * (0.5 if source == 5 else 1) for tier in tiers)
            file.write(",".join("" if target == source else f"{value:.2f}" for target, value in enumerate(row)) + "\n")


def large_matrix(binary: Path) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        paths = {ranks: Path(folder, f"{ranks}.csv") for ranks in (256, 1024)}
        for ranks, path in paths.items():
            write_matrix(path, ranks)
        pairs = [(run(binary, "import", paths[256]), run(binary, "import", paths[1024])) for _ in range(3)]
    misses = [float([f["ranks"] for f in large.findings if f["severity"] != "info"] != [[5]]) for _, large in pairs]
    return [
        within("import, diagnose and draw 1,024 x 1,024", [large.seconds for _, large in pairs], 15, "s"),
        within("  memory", [large.mebibytes for _, large in pairs], 2048, "MiB"),
        within("  time over that of 256 x 256", [large.seconds / small.seconds for small, large in pairs], 20, "x"),
        within("  wrong diagnoses", misses, 0, "runs"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="collbench, such as target/release/collbench")
    parser.add_argument("--rounds", type=int, default=10, help="runs of the 16-rank job")
    options = parser.parse_args()
    binary = options.binary.resolve()
    simulated = [run(binary, "--backend", "sim").seconds for _ in range(5)]
    outcomes = [within("simulated 16 cards, report included", simulated, 2, "s"), *main_job(binary, options.rounds)]
    # Last, since it leaves this process larger than a rank.
    return 0 if all(outcomes + large_matrix(binary)) else 1


if __name__ == "__main__":
    sys.exit(main())
