"""The lowest bill whose quality stays within an allowance of one trusted model's. docs/baseline.md tells the whole."""
