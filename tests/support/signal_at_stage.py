"""Run the CLI, and signal this process at a stage: `signal_at_stage.py SIGNAL STAGE NTH ARGUMENTS...`."""

import logging
import runpy
import signal
import sys


class SignalAtStage(logging.Handler):
    def __init__(self, signal_name, stage, nth):
        super().__init__()
        self.signal = signal.Signals[signal_name]
        self.stage = stage
        self.left = int(nth)

    def emit(self, record):
        if record.msg == self.stage:
            self.left -= 1
            if self.left == 0:
                signal.raise_signal(self.signal)


if __name__ == "__main__":
    logger = logging.getLogger("streamer")
    logger.addHandler(SignalAtStage(*sys.argv[1:4]))
    logger.setLevel(logging.DEBUG)
    logger.setLevel = lambda level: None  # the CLI's own set-up must not hide the stages
    del sys.argv[1:4]
    runpy.run_module("streamer", run_name="__main__", alter_sys=True)
