"""Money and rates: prices, the ledger, caps and pacing."""
