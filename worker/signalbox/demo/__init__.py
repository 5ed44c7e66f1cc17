"""The demo: simulated providers, streamed through the real core, a real worker or the real gateway."""
