#!/bin/bash
# Packs the GPU kit: collbench, the GPU tests and benchmarks, and an MPI. See docs/gpu-testing.md.
# Usage: build.sh BINARY TEST_EXECUTABLE ARCHIVE
set -euo pipefail

MAX_BYTES=40000000
binary=$(realpath "$1")
tests=$(realpath "$2")
archive=$(realpath -m "$3")
cd "$(dirname "$0")/../.."

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
kit=$staging/collbench-gpu-kit

install -D --strip "$binary" "$kit/bin/collbench"
install -D --strip "$tests" "$kit/libexec/gpu-tests"
scripts/gpu-kit/copy-mpi.sh "$kit" >"$staging/system-files"
mapfile -t system_files <"$staging/system-files"
scripts/gpu-kit/copy-licences.sh "$kit/licences" "${system_files[@]}"

# DT_RPATH comes before the target's LD_LIBRARY_PATH, which may hold another MPI, and affects no other program.
mapfile -t objects < <(find "$kit"/{bin,libexec,lib} -type f)
for object in "${objects[@]}"; do
    patchelf --remove-rpath "$object"
    patchelf --force-rpath --set-rpath "\$ORIGIN/$(realpath --relative-to "${object%/*}" "$kit/lib")" "$object"
done
objdump --private-headers "${objects[@]}" | grep -oP ' GLIBC_\K[0-9.]+' |
    sort --version-sort | tail -n 1 >"$kit/min-glibc"

install -t "$kit" scripts/gpu-kit/run
install -t "$kit/bin" scripts/gpu-kit/mpirun
cp --parents -t "$kit" scripts/{run-gpu-tests,describe-gpu-machine,pack-gpu-results}.sh \
    benches/{gpu,pytorch_peer,turns}.py jobs/torch_gemm.py
cp docs/gpu-testing.md "$kit/README.md"

tar -C "$staging" --owner 0 --group 0 -czf "$staging/kit.tar.gz" collbench-gpu-kit
bytes=$(stat -c %s "$staging/kit.tar.gz")
if ((bytes >= MAX_BYTES)); then
    echo "error: the kit has $bytes bytes, and must have fewer than $MAX_BYTES" >&2
    exit 1
fi
install -D -m 644 "$staging/kit.tar.gz" "$archive"
echo "$archive: $bytes bytes, for glibc $(<"$kit/min-glibc") or later"
