"""What a log or a state shows, as figures, tables and a page."""
