import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from scripts import stack
from scripts.faults.run import Options, run


@click.command()
@click.argument("names", nargs=-1)
@click.option("--faults", default=200, help="How many, if none are named.")
@click.option("--seed", default=0)
@click.option("--rate", default=300.0, help="Requests a second.")
@click.option("--brokers", default=1, help="With three, one at a time is killed, and routing must go on without it.")
@click.option("--upgrade", is_flag=True, help="Begin with a rolling upgrade from version 1, out of git's history.")
@click.option("--failover", is_flag=True, help="Also fail Redis over to a replica at the same address.")
@click.option("--gateways", is_flag=True, help="Also kill gateways in the middle of their streams.")
@click.option(
    "--without", type=click.Choice(["fencing", "journal"]), help="Take a safeguard out. The run should then fail."
)
def main(names: tuple[str, ...], faults: int, brokers: int, without: str | None, **options: Any) -> None:
    """Run faults against workers under load, on a stack of its own."""
    folder = Path(tempfile.mkdtemp(prefix="signalbox-faults-"))
    print(f"Workers' logs are in {folder}")
    with stack.running(brokers) as services:
        outcome = run(services, folder, names or faults, Options(mutant=without or "", **options))
    for name, seconds in sorted(outcome.resumed_s.items()):
        print(f"{name:20} {len(seconds):3} times, caught up within {max(seconds):.1f} s")
    print(f"{outcome.requests:,} requests; {len(outcome.violations)} violations", *outcome.violations, sep="\n")
    sys.exit(bool(outcome.violations))


if __name__ == "__main__":
    main()
