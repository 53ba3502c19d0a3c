#!/bin/bash
# Packs a folder of GPU test results into FOLDER.tar.gz, leaving out what it must to stay under 16 MB.
# Usage: pack-gpu-results.sh FOLDER
set -euo pipefail

MAX_BYTES=16000000
folder=$(realpath "$1")
archive=$folder.tar.gz
cd "$(dirname "$folder")"
name=./$(basename "$folder")

# pack FIND_TEST... Packs the files that pass the test, and says whether they fit.
pack() {
    find "$name" -type f "$@" -print0 | sort -z | tar --null --files-from - -czf "$archive" || exit 1
    (($(stat -c %s "$archive") < MAX_BYTES))
}

# `collbench report` makes these again.
not_rendered=(! -name '*.png' ! -name '*.svg' ! -name '*.html')
if pack; then
    echo "Results: $folder, and all of them in $archive"
elif pack "${not_rendered[@]}"; then
    echo "Results: $folder, and in $archive without the pictures and pages"
else
    for kibibytes in 4096 512 64; do
        pack "${not_rendered[@]}" -size "-${kibibytes}k" || continue
        echo "Results: $folder, and in $archive without the pictures, the pages and files of $kibibytes KiB or more"
        exit
    done
    rm "$archive"
    echo "error: the results in $folder do not fit in an archive of $MAX_BYTES bytes" >&2
    exit 1
fi
