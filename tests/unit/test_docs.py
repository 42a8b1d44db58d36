"""The manual names every command, key, metric and state, and its configs are valid."""

import re
from typing import get_args

import click
import pytest
from prometheus_client import generate_latest
from pydantic import BaseModel

from streamer.cli import COMMANDS
from streamer.cli.root import root
from streamer.config.loader import parse_config
from streamer.config.model import Config
from streamer.observe.metrics import registry_of
from streamer.runtime.task import Report, State
from tests.servers.base import REPOSITORY

DOCS = REPOSITORY / "docs"
HEADINGS = {
    "kafka": "The log",
    "log": "The log",
    "pollers": "Pollers",
    "appliers": "Appliers",
    "chains": "Chains",
    "retry": "Retries",
}


def code_words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def keys_within(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            if key != "retry":  # it has a section of its own
                yield key
                yield from keys_within(field.annotation)
    for inner in get_args(annotation):
        yield from keys_within(inner)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    command = root.get_command(click.Context(root), name)
    actions = getattr(command, "commands", {})
    rows = re.findall(rf"^\|.*`streamer {name}\b.*", (DOCS / "commands.md").read_text(), re.MULTILINE)
    row = " ".join(rows)
    assert rows and set(actions) <= code_words(row)

    text = "".join(page.read_text() for page in DOCS.glob("*.md") if page.name in f"commands.md {row}")
    options = {
        flag for each in (command, *actions.values()) for option in each.params for flag in option.opts
    }
    assert [flag for flag in options if flag.startswith("--") and flag not in text] == []


@pytest.mark.parametrize("key", Config.model_fields)
def test_every_key_is_documented_in_its_section(key):
    parts = re.split(r"^## (.*)", (DOCS / "configuration.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], map(code_words, parts[2::2]), strict=True))
    assert key in sections["Top level"]
    inner = set(keys_within(Config.model_fields[key].annotation))
    assert bool(inner) == (key in HEADINGS)
    assert inner - sections[HEADINGS.get(key, "Top level")] == set()


def test_the_documented_metrics_and_states_are_the_real_ones():
    text = (DOCS / "operating.md").read_text()
    served = generate_latest(registry_of([Report("poller", "orders")])).decode()
    assert set(re.findall(r"`(streamer_\w+)`", text)) == set(re.findall(r"TYPE (streamer_\w+)", served))
    assert set(State) <= code_words(text)


def test_the_sample_config_is_valid(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "secret")
    [sample] = re.findall(r"```yaml\n(.*?)```", (DOCS / "configuration.md").read_text(), re.DOTALL)
    assert parse_config(sample, DOCS / "streamer.yaml").all_tasks()


def test_troubleshooting_quotes_real_messages():
    source = "".join(path.read_text() for path in (REPOSITORY / "streamer").rglob("*.py"))
    cells = re.findall(r"^\| (`.*?`) \|", (DOCS / "troubleshooting.md").read_text(), re.MULTILINE)
    quoted = re.findall(r"`(.*?)`", "".join(cells))
    assert quoted and [words for words in quoted if words not in source] == []
