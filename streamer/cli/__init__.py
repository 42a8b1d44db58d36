"""The command line. A command's module is imported only when it runs, which keeps `--help` quick."""

from importlib import import_module
from typing import Any

import click

# Each command's module, and its line in `--help`.
COMMANDS = {
    "init": ("init", "Look at a database and write a config for it."),
    "check": ("check", "Try the config against the real servers."),
    "run": ("run", "Run every poller, applier and chain."),
    "poll": ("run", "Run pollers alone."),
    "apply": ("run", "Run appliers alone."),
    "status": ("status", "Show the state, lag and last error of everything."),
    "tail": ("tail", "Print a topic's events."),
    "position": ("position", "Inspect or move a poller or an applier."),
    "reload": ("position", "Emit one table anew."),
    "exceptions": ("exceptions", "Work through the events that a target refused."),
    "resume": ("exceptions", "Lift a suspension or a stop."),
    "verify": ("verify", "Compare a source with its target."),
    "completion": ("completion", "Print the script for a shell's tab completion."),
}


def _remember_config(context: click.Context, parameter: click.Parameter, path: str | None) -> None:
    if path is not None:
        context.meta["config"] = path


config_option = click.option(
    "-c",
    "--config",
    type=click.Path(),
    metavar="FILE",
    expose_value=False,
    callback=_remember_config,
    help="The config. By default $STREAMER_CONFIG, else streamer.yaml.",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from streamer.cli.common import exit_status_of
        from streamer.core.errors import StreamerError
        from streamer.observe.logging import printable

        try:
            return super().invoke(ctx)
        except StreamerError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(exit_status_of(error))


@click.group("streamer", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@click.version_option(package_name="streamer", prog_name="streamer")
def main() -> None:
    """Turn database tables into event streams, and apply such streams to other databases."""
