"""The process that runs a check for the viewer. It pickles its progress, and then the report or why there is none."""

import os
import pickle
import sys

from bopkit.checks.run import validate
from bopkit.errors import BopkitError


def main() -> None:
    source, extent = sys.argv[1:]
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # whatever a library prints must not get between the messages

        def send(message: object) -> None:
            pickle.dump(message, pipe)
            pipe.flush()

        if sys.platform != "win32":
            os.nice(10)  # pictures come first
        try:
            send(validate(source, full=extent == "full", progress=lambda *progress: send(progress)))
        except (BopkitError, OSError) as error:
            send(str(error))
        except KeyboardInterrupt:
            return
