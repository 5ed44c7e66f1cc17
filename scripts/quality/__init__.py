"""Routing quality on tables that hold every model's outcome. `scripts/dev bench quality` runs it."""
