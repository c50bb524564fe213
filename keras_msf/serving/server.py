"""The embedded server, for trying an export and for light use. For production, use TF Serving."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import grpc

from keras_msf.core import InputError
from keras_msf.export.targets.saved_model.versions import check_saved_model_path, find_versions
from keras_msf.runtime.backends.grpc_address import MESSAGE_LIMITS

# A worker also waits for its request to arrive, so a few stalled uploads must not hold them all.
_WORKERS, _MAX_WAITING, _GRACE_SECONDS = 16, 64, 5
_KEEP_ALIVE_MS = 20_000


class Server:
    """Serves the newest valid version of an export directory inside a `with` block. Port 0 picks a free one.

    The constructor checks the folder and takes the port. Only entering the block imports TensorFlow.
    """

    def __init__(self, folder: Path, port: int = 8500, name: str = "msf", host: str = "127.0.0.1") -> None:
        check_saved_model_path(folder)
        if not find_versions(folder):
            raise InputError(f"{folder} holds no SavedModel. Make one with msf export.")
        self._folder, self._name = folder, name
        # By default gRPC would share a busy port, and two servers would split the requests.
        options = [*MESSAGE_LIMITS, ("grpc.so_reuseport", 0), ("grpc.keepalive_time_ms", _KEEP_ALIVE_MS)]
        self._server = grpc.server(ThreadPoolExecutor(_WORKERS), options=options, maximum_concurrent_rpcs=_MAX_WAITING)
        host = f"[{host.strip('[]')}]" if ":" in host else host
        try:
            self.address = f"{host}:{self._server.add_insecure_port(f'{host}:{port}')}"
        except RuntimeError as error:
            raise InputError(f"Cannot listen on {host}:{port}. If it is in use, choose another `port=`.") from error
        self.url = f"grpc://{self.address}/{name}"

    @property
    def version(self) -> int:
        return self._watcher.current.version

    def __enter__(self) -> Self:
        from keras_msf.serving.model_watcher import ModelWatcher
        from keras_msf.serving.service import Service

        self._watcher = ModelWatcher(self._folder)
        Service(self._watcher, self._name).add_to(self._server)
        self._watcher.start()
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop(_GRACE_SECONDS).wait()
        self._watcher.stop()

    def wait(self) -> None:
        self._server.wait_for_termination()
