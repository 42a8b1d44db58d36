"""A running process: the chosen tasks under a supervisor, and the HTTP server beside them."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from streamer.core.errors import ConfigError
from streamer.core.tasks import Kind
from streamer.runtime.supervisor import Supervisor
from streamer.runtime.task import Run
from streamer.wiring import Deployment


@asynccontextmanager
async def supervised(
    deployment: Deployment, wanted: Mapping[Kind, Collection[str]], run: Run
) -> AsyncIterator[Supervisor]:
    """A supervisor of the named tasks of each kind (all, where none is named), with its HTTP server up."""
    config = deployment.config
    jobs = [job for kind, names in wanted.items() for job in deployment.jobs(kind, names, run.once)]
    if not jobs:
        raise ConfigError(
            f"The config has no {' or '.join(wanted)} to run.", "Add one, or use `streamer init`."
        )
    supervisor = Supervisor(jobs, deployment.log, run, config.timeout)
    async with AsyncExitStack() as stack:
        # A `once` run often shares its config, and so its port, with a service that is running.
        if config.http and not run.once:
            from streamer.observe.server import serving

            await stack.enter_async_context(serving(config.http, config, supervisor, deployment.log))
        yield supervisor
