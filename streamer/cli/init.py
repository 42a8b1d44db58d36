"""`streamer init`."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import click

from streamer.cli.common import config_option, config_path, reports, run_async, show, table
from streamer.config.circles import is_same_database
from streamer.config.loader import parse_config
from streamer.config.starter import Offer, scalar, starter
from streamer.core.errors import ConfigError, TableError, UserError
from streamer.core.secrets import without_passwords
from streamer.core.selection import Select
from streamer.detection.trial import try_select
from streamer.observe.logging import printable
from streamer.ports.source import About
from streamer.wiring import Deployment

_MOST_QUESTIONS = 10


@click.command()
@click.argument("url", required=False)
@click.option("--target", metavar="URL", help="A database to copy the tables into.")
@click.option("--kafka", metavar="HOST:PORT", help="A broker to use in place of the embedded log.")
@click.option("--force", is_flag=True, help="Replace an existing config.")
@reports
@config_option
def init(url: str | None, target: str | None, kafka: str | None, force: bool, as_json: bool) -> None:
    """Look at the database at URL and write a config for it.

    On a terminal it asks which tables to take. Elsewhere it takes every table that has a key.
    """
    path = config_path()
    if path.exists() and not force:
        raise UserError(f"{path} already exists.", "Use --force to replace it, or -c FILE for another.")
    asking = sys.stdin.isatty() and sys.stdout.isatty() and not as_json
    if url is None and not asking:
        raise ConfigError("No database was named.", "Run `streamer init postgresql://USER@HOST/DATABASE`.")
    url = url or click.prompt("Database URL, such as postgresql://user@host/shop or sqlite:///shop.db")
    about, offers = run_async(_look(url, path))
    show(False, None, "" if as_json else f"Found {about.engine} at {about.location}.")
    if not any(offer.schema.key for offer in offers):
        raise UserError(
            "It has no table with a primary key that this user may read.",
            "Check the URL and the grants, or write a poller with a `key` by hand.",
        )
    if asking:
        offers = _choose(offers)
        target = target or click.prompt("URL of a database to copy them into", default="", show_default=False)
    if target and is_same_database(target, url):
        raise ConfigError(
            "The target is the source, so each table would be copied onto itself.", "Name another."
        )
    source, source_variables = _without_password(url, "SOURCE_PASSWORD")
    target, target_variables = _without_password(target or "", "TARGET_PASSWORD")
    _write(path, starter(offers, source, target, kafka))
    result = {
        "config": str(path),
        "engine": about.engine,
        "location": about.location,
        "tables": [offer.name for offer in offers if offer.schema.key],
        "without_key": [offer.name for offer in offers if not offer.schema.key],
        "variables": source_variables + target_variables,
    }
    show(as_json, result, _next_steps(path, offers, source_variables + target_variables))


async def _look(url: str, path: Path) -> tuple[About, list[Offer]]:
    config = parse_config(f"connections:\n  source: {scalar(url, references=True)}", path.with_name("URL"))
    async with Deployment(config, path.absolute().parent) as deployment:
        source = deployment.source("source")
        about, offers = await source.about(), []
        for name in await source.tables():
            try:
                relation = await source.describe(name)
                if name.is_view and relation.schema.key:
                    continue  # a part of another table, such as a partition
                if relation.schema.columns:
                    await try_select(source, Select(relation, tuple(relation.schema.names)))
                    offers.append(Offer(name, relation.schema))
            except TableError as error:
                click.echo(printable(f"Left out {name}: {error}"), err=True)
        return about, offers


def _choose(offers: list[Offer]) -> list[Offer]:
    keyed = [offer for offer in offers if offer.schema.key]
    rows = (
        (number, offer.name, ", ".join(offer.schema.key), ", ".join(offer.cursors) or None)
        for number, offer in enumerate(keyed, 1)
    )
    click.echo(table(["", "TABLE", "KEY", "FITTING COLUMNS"], rows))

    def picked(answer: str) -> list[Offer]:
        known = {offer.name: offer for offer in keyed} | {str(n): offer for n, offer in enumerate(keyed, 1)}
        words = answer.replace(",", " ").split()
        if not words or not known.keys() >= set(words):
            raise click.UsageError("Give numbers or names from the list, or all.")
        return list(dict.fromkeys(known[word] for word in words))

    chosen: list[Offer] = click.prompt(
        "Tables", default="all", value_proc=lambda answer: keyed if answer == "all" else picked(answer)
    )
    return list(map(_choose_column, chosen)) if len(chosen) <= _MOST_QUESTIONS else chosen


def _choose_column(offer: Offer) -> Offer:
    if not offer.cursors:
        return offer
    choices = {"auto": None} | {printable(column): column for column in offer.cursors}
    answer = click.prompt(printable(f"Column to follow in {offer.name}"), "auto", type=click.Choice(choices))
    return replace(offer, column=choices[answer])


def _without_password(url: str, variable: str) -> tuple[str, list[str]]:
    """The URL for the file, and the variables that it needs. One with references is the user's own choice."""
    # In a message a space ends a URL. Here it may be part of the password.
    spelled = url.replace(" ", "%20")
    hidden = without_passwords(spelled, f"${{{variable}}}")
    written = url if re.search(r"\$\{.*\}", url) or hidden == spelled else hidden
    return written, [variable] if written != url else []


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.", "Choose another place with -c.") from None


def _next_steps(path: Path, offers: list[Offer], variables: list[str]) -> str:
    keyless = sum(not offer.schema.key for offer in offers)
    option = "" if path == Path("streamer.yaml") else f" -c {path}"
    lines = [f"Wrote {path} with {len(offers) - keyless} table(s)."]
    if keyless:
        lines.append(f"{keyless} more have no key, and are there as comments.")
    if variables:
        lines.append("It holds no password: it reads that from the environment.")
    exports = [f"  export {variable}='the password'" for variable in variables if variable not in os.environ]
    return "\n".join([*lines, "Next:", *exports, f"  streamer check{option}", f"  streamer run{option}"])
