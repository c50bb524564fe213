"""`msf serve`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf.cli import allocator, status
from keras_msf.cli.quiet import start_tensorflow


def serve(
    folder: Annotated[Path, Argument(metavar="DIR", help="An export directory or a SavedModel.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8500,
    name: Annotated[str, Option(help="The model's name in requests.")] = "msf",
    host: Annotated[str, Option(help="The address to listen on. There is no authentication.")] = "127.0.0.1",
) -> None:
    """Serve the newest SavedModel version over TF Serving's gRPC API, and switch to newer ones."""
    from keras_msf.serving.server import Server

    server = Server(folder, port, name, host)
    start_tensorflow()
    status.announce("Loading the model")
    allocator.keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nothing is printed on the way out: a supervisor may have closed the pipe once it had the address.
    with suppress(KeyboardInterrupt), server:
        status.stop()
        print(f"Serving version {server.version} at {server.url}", flush=True)
        server.wait()
