"""Tools for working on Signalbox: a local stack, the fault suite and the benchmarks."""
