"""Where a fit starts: guesses at the hidden labels, and a race among them."""
