# shellcheck shell=bash
# What .ci/slurm, .ci/mpich and .ci/gpu-kit share. Sourced from the repository's root.

# shellcheck disable=SC2034 # used by the scripts that source this one
repository=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# Sizes at which the test double runs the default suites in seconds.
# shellcheck disable=SC2034 # used by the scripts that source this one
small_rocm_job=(--backend rocm --size 64K --memory-size 64K --shape 32x32x32 --search 0)

# Builds the test double, points collbench at it, and moves to an empty folder.
prepare_runs() {
    export ROCM_PATH=$target/tmp/double
    make -s -j2 -C tests/double OUT="$ROCM_PATH"
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit
}

fail() {
    tail -n 40 ./*.log >&2 || true
    echo "FAILED: $*" >&2
    exit 1
}

# expect_exit STATUS COMMAND... Its output goes to command.log.
expect_exit() {
    local expected=$1 status=0
    shift
    timeout --kill-after=10 600 "$@" >command.log 2>&1 </dev/null || status=$?
    [[ $status == "$expected" ]] || fail "exit $status, not $expected: $*"
}

# expect_text FILE TEXT
expect_text() { grep -qF -- "$2" "$1" || fail "$1 does not say: $2"; }

# expect_results RUN JQ_CONDITION. In the condition, ok(SUITE) counts a suite's good measurements.
expect_results() {
    local ok='def ok(name): [.measurements[] | select(.suite == name and .status == "ok")] | length;'
    jq --exit-status "$ok $2" "$1/results.json" >/dev/null || fail "$1 does not have: $2"
}

# expect_main_job RUN: the default suites, whole, on 16 ranks.
expect_main_job() {
    expect_results "$1" '(.devices | length) == 16 and .missing == [] and ok("p2p") == 240 and ok("pairs") == 120'
    expect_results "$1" 'ok("tiers") > 0 and ok("gemm") >= 16 and ok("memory") >= 16'
}
