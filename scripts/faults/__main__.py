import sys
import tempfile
from pathlib import Path

import click

from scripts import stack
from scripts.faults.run import run


@click.command()
@click.argument("names", nargs=-1)
@click.option("--faults", default=200, help="How many, if none are named.")
@click.option("--seed", default=0)
@click.option("--rate", default=300.0, help="Requests a second.")
@click.option(
    "--without", type=click.Choice(["fencing", "journal"]), help="Take a safeguard out. The run should then fail."
)
def main(names: tuple[str, ...], faults: int, seed: int, rate: float, without: str | None) -> None:
    """Run faults against workers under load, on a stack of its own."""
    folder = Path(tempfile.mkdtemp(prefix="signalbox-faults-"))
    print(f"Workers' logs are in {folder}")
    with stack.running() as services:
        outcome = run(services, folder, names or faults, seed, rate, without or "")
    for name, seconds in sorted(outcome.resumed_s.items()):
        print(f"{name:20} {len(seconds):3} times, caught up within {max(seconds):.1f} s")
    print(f"{outcome.requests:,} requests; {len(outcome.violations)} violations", *outcome.violations, sep="\n")
    sys.exit(bool(outcome.violations))


if __name__ == "__main__":
    main()
