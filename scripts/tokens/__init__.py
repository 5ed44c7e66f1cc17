"""The texts and the fit behind scripts/bench_tokens.py."""
