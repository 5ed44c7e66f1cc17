"""The saving against a baseline, on recorded answers."""
