"""`streamer completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for a shell's tab completion.

    Load it from the shell's start-up file: eval "$(streamer completion bash)"
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "streamer", "_STREAMER_COMPLETE").source())
