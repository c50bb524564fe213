"""A server's address. It holds every setting, so that they are the same on the command line and in Python."""

import math
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import grpc

from keras_msf.core import InputError, check_choice
from keras_msf.core.frame import MAX_PIXELS

# The largest frame as RGB and float depth. gRPC's own limit of 4 MiB is below one HD frame.
MESSAGE_LIMITS = [(f"grpc.max_{way}_message_length", 8 * MAX_PIXELS) for way in ("send", "receive")]
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", re.IGNORECASE)
_NUMBERS = {"version": int, "retries": int, "deadline": float, "wait": float}


@dataclass(frozen=True)
class Address:
    target: str
    name: str
    tls: bool
    version: int | None = None
    label: str | None = None
    send: str = "raw"
    deadline: float = 120.0
    retries: int = 2
    wait: float = 0.0
    ca: str | None = None
    cert: str | None = None
    key: str | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url, allow_fragments=False)
            name = re.fullmatch(r"/?([^/\s]*)/?", parts.path)
            if not parts.hostname or parts.port is None or not name:
                raise ValueError(url)
        except ValueError as error:
            raise InputError(f"{url!r} is not a server's address. Write grpc://HOST:PORT/NAME.") from error
        settings: dict[str, Any] = {}
        # In a file's path, + is not a space.
        for key, text in parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True):
            check_choice("setting", key, [field.name for field in fields(cls)[3:]])
            settings[key] = _number(key, text) if key in _NUMBERS else text
        return cls(parts.netloc, name[1] or "msf", parts.scheme == "grpcs", **settings)

    def __post_init__(self) -> None:
        check_choice("way to send", self.send, ("raw", "jpeg", "png"))
        if self.version is not None and self.label is not None:
            raise InputError("Give a version or a label, not both.")
        if (self.ca or self.cert or self.key) and not self.tls:
            raise InputError("Certificates need TLS. Write grpcs:// for grpc://.")
        if bool(self.cert) != bool(self.key):
            raise InputError("A client's certificate needs both cert and key.")

    def open_channel(self) -> grpc.Channel:
        options = [
            *MESSAGE_LIMITS,
            # A proxy from the environment would connect to its own loopback, not to this machine's.
            ("grpc.enable_http_proxy", int(not _LOOPBACK.fullmatch(self.target))),
            # By default, a server that comes back may go unnoticed for two minutes.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
        ]
        if not self.tls:
            return grpc.insecure_channel(self.target, options)
        files = (Path(name).read_bytes() if name else None for name in (self.ca, self.key, self.cert))
        return grpc.secure_channel(self.target, grpc.ssl_channel_credentials(*files), options)


def _number(key: str, text: str) -> float:
    try:
        value = _NUMBERS[key](text)
    except ValueError:
        value = math.nan
    if not 0 <= value < (2**63 if key == "version" else 1e6):
        raise InputError(f"{key}={text} needs a number, 0 or more. Times are in seconds.")
    return value
