"""An HMM that is small enough to work through by hand."""

START, MOVES, EMITS = "P(s[0])", "P(s[t] | s[t-1])", "P(o[t] | s[t])"
HMM = f"{MOVES} {EMITS}"
W = {START: [0.75, 0.25], MOVES: [[0.8, 0.2], [0.4, 0.6]], EMITS: [[0.9, 0.1], [0.3, 0.7]]}
