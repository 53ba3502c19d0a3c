#!/bin/sh
# Runs every test that this machine can run without a GPU. Those that it cannot run stay `ignored`, and it says why.
set -eu
cd "$(dirname "$0")/.."

# Many tests wait for a deadline, so one more thread than cores keeps the cores busy.
cargo test --locked -- --test-threads "${RUST_TEST_THREADS:-$(($(nproc) + 1))}"
cargo test --locked --lib -- --ignored comm::

if unshare --net true 2>/dev/null; then
    cargo test --locked --test cli --test network -- --ignored as_root
else
    echo "Skipped the tests named as_root_*: making network namespaces needs root."
fi

is_absent() { cargo run --locked --quiet -- p2p --backend "$1" --dry-run 2>&1 | grep -q 'was not found'; }
if is_absent rocm && is_absent cuda && [ ! -e /usr/local/cuda ]; then
    cargo test --locked --test cli -- --ignored gpu_libraries
else
    echo "Skipped the ignored tests of gpu_libraries: they would find this machine's own ROCm or CUDA."
fi
