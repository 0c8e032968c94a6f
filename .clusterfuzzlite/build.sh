#!/usr/bin/env bash
# Puts each target in $OUT, with its seeds and its dictionary.
set -euo pipefail

cargo fuzz build --sanitizer "$SANITIZER" --features libfuzzer --target-dir target/libfuzzer
for target in $(cargo fuzz list); do
  seeds=$(mktemp -d)
  cp "target/libfuzzer/$(rustc --print host-tuple)/release/$target" "$OUT/"
  ESPER_SEEDS=$seeds "$OUT/$target"
  zip -qj "$OUT/${target}_seed_corpus.zip" "$seeds"/seeds/*
  cp "$seeds/dictionary" "$OUT/$target.dict"
  rm -r "$seeds"
done
