"""Speed, beside the peers. `scripts/dev bench speed` runs it."""
