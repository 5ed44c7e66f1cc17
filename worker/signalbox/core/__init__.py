"""The pure core: a shard's ordered events in, audit records out, with no clock, I/O or global randomness."""
