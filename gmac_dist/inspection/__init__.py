"""`gmac inspect`: the critic's forecasts along a game, against the returns that really follow."""
