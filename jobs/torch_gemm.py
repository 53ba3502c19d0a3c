#!/usr/bin/env python3
"""Times collbench's GEMM shapes through PyTorch, with TunableOp off and on.

python3 jobs/torch_gemm.py --out torch.csv
collbench import torch.csv --out torch-run
collbench compare RUN torch-run
"""

from __future__ import annotations

import argparse
import csv
import itertools
import math
import re
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

COLUMNS = "host,device,bus_id,model,dtype,layout,batch,m,n,k,tunableop,time_us,tflops"
TYPES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "int8": "int8",
    "fp32": "float32",
    "fp64": "float64",
}
GPU_TYPES, GPU_SHAPES = "fp16,bf16,fp8,int8", "2048x2048x2048,3072x3072x3072,4096x4096x4096"
CPU_TYPES, CPU_SHAPES = "fp32,fp64", "1024x1024x1024"
SAMPLES = 7
SAMPLE_SECONDS = 0.03
# Operands rotate through this many bytes, so that a card's last-level cache cannot hold them.
GPU_ROTATION = 256 << 20
MAX_SETS = 32
# One row in so many is compared with FP64, within this share of the largest value.
CHECKED_EVERY = 64
TOLERANCE = 0.02


class WrongResultError(Exception):
    """The product differs from the reference."""


@dataclass(frozen=True)
class Gemm:
    """D (m x n) = op(A) op(B), column-major as in BLAS and in collbench."""

    dtype: str
    layout: str
    batch: int
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        batch = f"{self.batch}x" if self.batch > 1 else ""
        return f"{self.dtype} {batch}{self.m}x{self.n}x{self.k} {self.layout}"


def random_matrix(gemm: Gemm, device: torch.device, rows: int, columns: int, transposed: bool) -> torch.Tensor:
    batch = [gemm.batch] if gemm.batch > 1 else []
    stored = [*batch, columns, rows] if transposed else [*batch, rows, columns]
    name = TYPES[gemm.dtype]
    if gemm.dtype == "fp8" and architecture(device).startswith("gfx94"):
        name += "uz"
    amplitude = 127 if gemm.dtype == "int8" else 1
    matrix = torch.empty(stored, device=device).uniform_(-amplitude, amplitude).to(getattr(torch, name))
    return matrix.mT if transposed else matrix


def operands(gemm: Gemm, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch is row-major, so it computes D's transpose: T/N is `x @ w.T`, as in a linear layer."""
    left = random_matrix(gemm, device, gemm.n, gemm.k, transposed=gemm.layout[1] == "T")
    return left, random_matrix(gemm, device, gemm.k, gemm.m, transposed=gemm.layout[0] == "T")


def multiplier(gemm: Gemm, device: torch.device) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    if gemm.batch > 1 and gemm.dtype in ("int8", "fp8"):
        raise ValueError(f"PyTorch has no batched {gemm.dtype} product")
    if gemm.dtype == "int8":
        return lambda left, right: torch._int_mm(left, right)
    if gemm.dtype == "fp8":
        one = torch.ones((), device=device)
        return lambda left, right: torch._scaled_mm(left, right, scale_a=one, scale_b=one, out_dtype=torch.float16)
    return lambda left, right: left @ right


def check(left: torch.Tensor, right: torch.Tensor, product: torch.Tensor) -> None:
    reference = left.cpu().double()[..., ::CHECKED_EVERY, :] @ right.cpu().double()
    error = (product[..., ::CHECKED_EVERY, :].cpu().double() - reference).abs().max()
    if not error <= TOLERANCE * reference.abs().max():
        raise WrongResultError(f"the result is off by {error:.3g}")


def seconds_per_gemm(gemm: Gemm, device: torch.device) -> float:
    """The median of several samples, each timed to completion. The first call warms up, tunes, and is checked."""
    multiply, first = multiplier(gemm, device), operands(gemm, device)
    check(*first, multiply(*first))
    rotation = GPU_ROTATION if device.type == "cuda" else 0
    more = min(rotation // sum(matrix.nbytes for matrix in first), MAX_SETS)
    sets = itertools.cycle([first, *(operands(gemm, device) for _ in range(more))])

    def sample(iterations: int) -> float:
        wait(device)
        start = time.perf_counter()
        for left, right in itertools.islice(sets, iterations):
            multiply(left, right)
        wait(device)
        return (time.perf_counter() - start) / iterations

    iterations = math.ceil(SAMPLE_SECONDS / sample(1))
    return statistics.median(sample(iterations) for _ in range(SAMPLES))


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def architecture(device: torch.device) -> str:
    return getattr(torch.cuda.get_device_properties(device), "gcnArchName", "") if device.type == "cuda" else ""


def identity(device: torch.device) -> list[str]:
    """The columns host, device, bus_id and model."""
    if device.type != "cuda":
        return [socket.gethostname(), "cpu", "", "CPU"]
    card = torch.cuda.get_device_properties(device)
    known = hasattr(card, "pci_bus_id")
    bus_id = f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0" if known else ""
    return [socket.gethostname(), str(device.index), bus_id, card.name]


class TunableOp:
    """Switches tuning on and off, and tells whether it took effect, which PyTorch does not say."""

    def __init__(self) -> None:
        self.api = torch.cuda.tunable
        # A file of earlier results would be loaded in place of tuning.
        self.api.set_filename(str(Path(tempfile.mkdtemp(prefix="tunableop-")) / "results.csv"))
        self.api.tuning_enable(True)
        self.solutions: dict[Gemm, str] = {}

    def timings(self, gemm: Gemm, device: torch.device) -> Iterator[tuple[str, float]]:
        for on in (False, True):
            self.api.enable(on)
            if self.api.is_enabled() != on:
                note(gemm, device, f"PYTORCH_TUNABLEOP_ENABLED keeps TunableOp {'off' if on else 'on'}")
                continue
            before = set(self.api.get_results())
            seconds = seconds_per_gemm(gemm, device)
            # All devices of a process share the results, so only the first one tunes.
            for _, _, solution, _ in set(self.api.get_results()) - before:
                self.solutions[gemm] = str(solution)
            if not on:
                yield "off", seconds
            elif gemm in self.solutions:
                note(gemm, device, f"tuning took effect and chose {self.solutions[gemm]}")
                yield "on", seconds
            else:
                note(gemm, device, "tuning took no effect: TunableOp recorded no solution")


def note(gemm: Gemm, device: torch.device, text: str) -> None:
    print(f"{device}: {gemm}: {text}", file=sys.stderr)


def listed(what: str, pattern: str) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = [word.strip().lower() for word in text.split(",")]
        for word in words:
            if not re.fullmatch(pattern, word):
                raise argparse.ArgumentTypeError(f"`{word}` is not {what}")
        return words

    return parse


def arguments(gpus: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    devices = listed("cpu or the ordinal of a visible GPU", "|".join(["cpu", *map(str, range(gpus))]))
    shapes = listed("a shape of the form [Bx]MxNxK", r"([1-9]\d*x){2,3}[1-9]\d*")
    types = listed(f"one of {', '.join(TYPES)}", "|".join(TYPES))
    parser.add_argument("--out", type=Path, default="torch-gemm.csv", help="default: %(default)s")
    parser.add_argument("--device", type=devices, default=",".join(map(str, range(gpus))) or "cpu", help="default: all")
    parser.add_argument("--dtype", type=types, default=GPU_TYPES if gpus else CPU_TYPES, help="default: %(default)s")
    parser.add_argument("--shape", type=shapes, default=GPU_SHAPES if gpus else CPU_SHAPES, help="default: %(default)s")
    parser.add_argument("--layout", type=listed("NN, NT, TN or TT", "[nt]{2}"), default="TN", help="default: TN")
    return parser.parse_args()


def main() -> int:
    options = arguments(torch.cuda.device_count())
    torch.manual_seed(0)
    # A rank of collbench's host backend is one thread.
    if "cpu" in options.device:
        torch.set_num_threads(1)
    tunable = TunableOp() if options.device != ["cpu"] and hasattr(torch.cuda, "tunable") else None
    if tunable is None:
        print("TunableOp does not exist for this PyTorch or device, so nothing is tuned", file=sys.stderr)
    timed, wrong = 0, 0
    with options.out.open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS.split(","))
        for name, dtype, shape, layout in itertools.product(
            options.device, options.dtype, options.shape, options.layout
        ):
            device = torch.device(name if name == "cpu" else f"cuda:{name}")
            batch, m, n, k = [1, *map(int, shape.split("x"))][-4:]
            gemm = Gemm(dtype, layout.upper(), batch, m, n, k)
            try:
                for mode, seconds in timings(gemm, device, tunable):
                    tflops = f"{2 * batch * m * n * k / seconds / 1e12:.5g}"
                    note(gemm, device, f"{tflops} TFLOP/s with TunableOp {mode}")
                    product = [dtype, gemm.layout, batch, m, n, k]
                    writer.writerow([*identity(device), *product, mode, f"{seconds * 1e6:.3f}", tflops])
                    timed += 1
            except WrongResultError as error:
                note(gemm, device, str(error))
                wrong += 1
            except (RuntimeError, AttributeError, ValueError) as error:
                note(gemm, device, f"not timed: {str(error).splitlines()[0]}")
    return 1 if wrong or not timed else 0


def timings(gemm: Gemm, device: torch.device, tunable: TunableOp | None) -> Iterator[tuple[str, float]]:
    if tunable is None or device.type != "cuda":
        yield "off", seconds_per_gemm(gemm, device)
    else:
        with torch.cuda.device(device):
            yield from tunable.timings(gemm, device)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
