"""What reads and verifies a log of format version 1.

All but `upgrade` is frozen. It repeats the rules of the release that wrote such logs, with its constants, and imports
nothing from the core, so that no later change to the router can fail an old log.
"""
