#!/usr/bin/env bash
# Remakes the pictures in docs/images, and prints the figures that go with them.
# Run it from the checkout, on a quiet machine. Needs pdftoppm and chromium.
#
#   benchmarks/figures.sh [PART...]    # The parts are the functions from learning on.
set -euo pipefail
out=${OUT:-runs/figures}

picture() { pdftoppm -png -r 110 -singlefile "$out/$1" "docs/images/$2"; }

screenshot() {
  local flags=(--headless --disable-gpu --no-first-run --disable-background-networking)
  [[ $EUID != 0 ]] || flags+=(--no-sandbox)
  chromium "${flags[@]}" --hide-scrollbars --window-size="1060,$3" \
    --screenshot="docs/images/$2.png" "$out/$1"
}

learning() {
  for seed in 0 1 2; do
    gmac train Pong --target-score 18 --seed $seed --out "$out/pong-$seed" --resume
  done
  gmac train Pong --algo a2c --target-score 0.5 --out "$out/a2c" --resume
  gmac train Pong --algo a3c --target-score 0.5 --out "$out/a3c" --resume
  for run in pong-{0,1,2} a2c a3c; do gmac eval "$out/$run"; done
  screenshot pong-1/report.html run-report 810
}

games() {
  gmac compare Qbert Seaquest SpaceInvaders --vary preset=cpu,paper --steps 1M --seeds 1 \
    --workers 0 --out "$out/games"
}

continuous() {
  for task in Hopper Walker2d HalfCheetah; do
    for seed in 0 1 2; do
      gmac train $task-v5 --seed $seed --workers 0 --out "$out/$task-$seed" --resume
      gmac eval "$out/$task-$seed"
    done
  done
}

critics() {
  gmac study cost
  [[ -d $out/tabular ]] || gmac study tabular --out "$out/tabular"
  picture tabular/figures/distributions.pdf tabular
  gmac train Breakout --steps 500k --workers 0 --cpus-per-worker 1 --out "$out/breakout" --resume
  gmac eval "$out/breakout"
  gmac inspect "$out/breakout"
  screenshot breakout/inspection.html inspect 1230
}

ladder() {
  local rungs=reinforce+none,reinforce+scalar,actor-critic+scalar,a2c+scalar,trpo+scalar
  gmac compare CartPole-v1 --steps 150k --seeds 5 --workers 0 --reach 400 \
    --vary algo+critic=$rungs,ppo+scalar,ppo+gmac --out "$out/ladder"
  picture ladder/figures/scores.pdf ladder
  [[ -d $out/variance ]] || gmac study variance --out "$out/variance"
  picture variance/figures/estimators.pdf variance
}

selfplay() {
  for game in tic_tac_toe connect_four; do
    gmac selfplay $game --out "$out/$game" --resume
    gmac eval "$out/$game" --episodes 400
  done
  screenshot connect_four/report.html selfplay 600
  (examples=$PWD/examples && cd "$out" && python "$examples/record_games.py")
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

(($#)) || set -- learning games continuous critics ladder selfplay schedules scaling
for part in "$@"; do
  case $part in
    learning) learning ;;
    games) games ;;
    continuous) continuous ;;
    critics) critics ;;
    ladder) ladder ;;
    selfplay) selfplay ;;
    schedules) schedules ;;
    scaling) scaling ;;
    *) echo "There is no part called $part." >&2 && exit 2 ;;
  esac
done
