"""The demo: simulated providers, streamed through the real core or a real worker."""
