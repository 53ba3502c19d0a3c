#!/bin/sh
# Builds the tests in tests/gpu, and prints the path of their executable. Usage: build-gpu-tests.sh [CARGO_OPTION...]
set -eu

messages=$(cargo test --locked --test gpu --no-run --message-format json-render-diagnostics "$@")
printf '%s\n' "$messages" | sed -n '/"kind":\["test"\]/s/.*"executable":"\([^"]*\)".*/\1/p' | grep .
