"""What routing is worth: on held-out history, where every model's outcome is known, or on a live log, where one is."""
