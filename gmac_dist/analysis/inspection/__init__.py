"""`gmac inspect`: the critic's forecasts along an episode, against the real returns."""
