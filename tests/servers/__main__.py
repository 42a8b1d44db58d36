"""Keep the shared servers running until interrupted, and print the variables that point tests at them."""

import os
import signal
from contextlib import ExitStack, suppress

from tests.servers.shared import SERVERS, start_all

signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), ExitStack() as cleanup:
    start_all(cleanup)
    for variable in SERVERS:
        print(f"export {variable}={os.environ.get(variable, '')}", flush=True)
    signal.pause()
