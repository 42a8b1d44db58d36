import asyncio
import math
import secrets
import sys

import click

from tests.soak.run import Soak


@click.command()
@click.option("--faults", default=200, show_default=True, help="Stop after this many faults.")
@click.option("--seconds", default=math.inf, help="Stop after this long, if that comes first.")
@click.option("--log", type=click.Choice(["kafka", "embedded"]), default="kafka", show_default=True)
@click.option("--seed", default=lambda: secrets.randbelow(10**6), type=int, help="Chooses the faults.")
def main(faults, seconds, log, seed):
    """Run writers and random faults, then compare the source, the log and the target."""

    async def soak():
        async with Soak(seed, log == "kafka") as soak:
            return await soak.run(faults, seconds, tell=lambda fault: click.echo(fault, err=True))

    click.echo(f"Seed {seed}.")
    outcome = asyncio.run(soak())
    kinds = ", ".join(f"{name} {count}" for name, count in outcome.faults.most_common())
    click.echo(f"{outcome.faults.total()} faults ({kinds}), {outcome.events} events.")
    for kind, found in vars(outcome.verdict).items():
        click.echo(f"{len(found)} {kind}" + (f": {found[:20]}" if found else ""))
    sys.exit(not outcome.verdict.is_clean)


if __name__ == "__main__":
    main()
