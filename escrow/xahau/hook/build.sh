#!/usr/bin/env bash
# Builds desk.wasm, or the file named as the argument, with Debian's clang-14 and lld-14.
# Another compiler gives other bytes, and so another hook hash. LINT=1 also lints the source.
set -euo pipefail
output=$(realpath "${1:-$(dirname "$0")/desk.wasm}")
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

go run ./header <protocol.go >"$scratch/protocol.h"
flags=(--target=wasm32 -mcpu=mvp -std=c11 -O2 -ffreestanding -fno-builtin -Wall -Wextra -Werror -I "$scratch")
# One clang call would also run wasm-opt wherever that is installed.
clang-14 "${flags[@]}" -c c/desk.c -o "$scratch/desk.o"
wasm-ld-14 --no-entry --export=hook --export=cbak --strip-all --compress-relocations -z stack-size=8192 "$scratch/desk.o" -o "$output"
chmod -x "$output"

if [ -n "${LINT:-}" ]; then
  clang-format-14 --dry-run --Werror c/*.[ch]
  clang-tidy-14 --quiet c/desk.c -- "${flags[@]}"
fi
