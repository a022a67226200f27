#!/usr/bin/env bash
# Remakes the pictures in docs/images, and prints the figures that go with them.
# Run it from the checkout, on a quiet machine. Needs pdftoppm and chromium.
#
#   benchmarks/figures.sh [learning] [schedules] [scaling]
set -euo pipefail
out=${OUT:-runs/figures}

picture() { pdftoppm -png -r 110 -singlefile "$out/$1" "docs/images/$2"; }

learning() {
  gmac train Pong --target-score 18 --out "$out/pong" --resume
  gmac train Breakout --steps 1M --out "$out/breakout" --resume
  gmac train Pong --algo a2c --target-score 0.5 --out "$out/a2c" --resume
  gmac train Pong --algo a3c --target-score 0.5 --out "$out/a3c" --resume
  for run in pong breakout a2c a3c; do gmac eval "$out/$run"; done

  local flags=(--headless --disable-gpu --no-first-run --disable-background-networking)
  [[ $EUID != 0 ]] || flags+=(--no-sandbox)
  chromium "${flags[@]}" --hide-scrollbars --window-size=1060,810 \
    --screenshot=docs/images/run-report.png "$out/pong/report.html"
}

schedules() {
  gmac compare CartPole-v1 --algo a2c --workers 2 --steps 150k --seeds 5 --reach 400 \
    --vary schedule=sync,pipelined,async --vary straggler_delay=0,0.02 --out "$out/schedules"
  picture schedules/figures/scores.pdf schedules
}

scaling() {
  gmac scale Pong --workers 1,2,4 --out "$out/scaling"
  picture scaling/figures/throughput.pdf scaling
}

(($#)) || set -- learning schedules scaling
for part in "$@"; do
  case $part in
    learning) learning ;;
    schedules) schedules ;;
    scaling) scaling ;;
    *) echo "There is no part called $part." >&2 && exit 2 ;;
  esac
done
