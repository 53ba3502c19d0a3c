#!/usr/bin/env python3
"""Sets collbench against the peers on PATH, taking turns so that drift hits both, and prints median ratios.

Exits 1 if a ratio misses its target. Give it a release build on an idle machine.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from turns import FINISHED, Match, imported, output, results

LARGE = 4 << 20
GPU_LARGE = 256 << 20
TWO_RANKS = ["mpirun", "-n", "2"]
PR_SET_THP_DISABLE = 41


def median_value(suite: str, record: dict[str, Any]) -> float:
    measurements = record["measurements"]
    return float(statistics.median(each["value"] for each in measurements if each["suite"] == suite and each["value"]))


def cell(log: str, size: int, column: int) -> float:
    """A number from the row of a table that begins with `size`."""
    rows = (line.split() for line in log.splitlines())
    return next(float(row[column]) for row in rows if row and row[0] == str(size))


def netpipe(program: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        output(*TWO_RANKS, program, "-s", "-l", LARGE, "-u", LARGE, "-p", 0, "-o", f"{folder}/out")
        return LARGE / cell(Path(folder, "out").read_text(), LARGE, 2) / 1e9


def host_matches(binary: Path) -> list[Match]:
    def ours(suite: str) -> Callable[[], float]:
        return lambda: median_value(suite, results(*TWO_RANKS, binary, suite, "--backend", "host", allowed=FINISHED))

    def osu(program: str, size: int, *options: object) -> float:
        return cell(output(*TWO_RANKS, program, *options), size, 1)

    def mpi4py() -> float:
        log = output(*TWO_RANKS, sys.executable, "-m", "mpi4py.bench", "pingpong", "-m", LARGE, "-n", LARGE)
        return cell(log, LARGE, 1) / 1e3

    # With two ranks, bus bandwidth is the size over the time.
    def allreduce() -> float:
        return LARGE / osu("osu_allreduce", LARGE, "-m", f"{LARGE}:{LARGE}") / 1e3

    on_path = {
        "osu_bw": Match("p2p, 4 MiB, osu_bw", "GB/s", ours("p2p"), lambda: osu("osu_bw", LARGE) / 1e3),
        "osu_allreduce": Match("pairs, 4 MiB, osu_allreduce", "GB/s", ours("pairs"), allreduce),
        "osu_latency": Match("p2p-latency, 8 B, osu_latency", "us", ours("p2p-latency"), lambda: osu("osu_latency", 8)),
        "NPopenmpi": Match("p2p, 4 MiB, NetPIPE streaming", "GB/s", ours("p2p"), lambda: netpipe("NPopenmpi")),
    }
    matches = [match for program, match in on_path.items() if is_found(program)]
    if find_spec("mpi4py"):
        matches.append(Match("p2p, 4 MiB, mpi4py ping-pong", "GB/s", ours("p2p"), mpi4py))
    return matches


def gpu_matches(binary: Path, gpus: int) -> list[Match]:
    """The comparisons that need several GPUs. gpu.py has those for one."""

    def ours(suite: str, *arguments: object) -> Callable[[], float]:
        return lambda: median_value(suite, results(binary, *arguments, allowed=FINISHED))

    def theirs(suite: str, *command: object) -> Callable[[], float]:
        return lambda: median_value(suite, imported(binary, *command))

    sizes = ["-b", GPU_LARGE, "-e", GPU_LARGE]
    on_path = {
        "all_reduce_perf": Match(
            "all-reduce, 256 MiB, nccl-tests",
            "GB/s",
            ours("sweep", "sweep", "all_reduce", *sizes),
            theirs("sweep", "all_reduce_perf", *sizes, "-g", gpus),
        ),
        "nvbandwidth": Match(
            "p2p, 256 MiB, nvbandwidth",
            "GB/s",
            ours("p2p", "p2p"),
            theirs("p2p", "nvbandwidth", "-b", GPU_LARGE >> 20, "-t", "device_to_device_memcpy_write_ce"),
        ),
        "TransferBench": Match(
            "p2p-kernel, 256 MiB, TransferBench",
            "GB/s",
            ours("p2p-kernel", "p2p-kernel"),
            theirs("p2p", "TransferBench", "p2p", GPU_LARGE),
        ),
    }
    return [match for program, match in on_path.items() if gpus > 1 and is_found(program)]


def is_found(program: str) -> bool:
    found = shutil.which(program) is not None
    if not found:
        print(f"not compared: {program} is not on PATH")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="collbench, such as target/release/collbench")
    # A virtual machine can flip between two speeds from run to run, and the median of a few ratios flips with it.
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--no-huge-pages", action="store_true", help="deny both sides transparent huge pages")
    parser.add_argument("--only", default="", help="a pattern that a match's name must contain")
    options = parser.parse_args()
    if options.no_huge_pages and ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) != 0:
        parser.error("this kernel cannot turn huge pages off for a process")
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    binary = options.binary.resolve()
    plan = json.loads(output(binary, "p2p", "--dry-run", "--json"))
    matches = host_matches(binary) + ([] if plan["backend"] == "host" else gpu_matches(binary, len(plan["devices"])))
    chosen = [match for match in matches if re.search(options.only, match.name)]
    if options.only and not chosen:
        parser.error(f"--only {options.only} matches no peer that was found")
    outcomes = [match.play(options.rounds) for match in chosen]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
