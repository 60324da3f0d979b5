"""Whether two paths, URIs or standard streams lead to the same data, however they are spelt."""

import os
import stat
import sys
from collections.abc import Hashable, Iterable
from contextlib import suppress

from fdstream import storage
from fdstream.io.addresses import KAFKA, WATCH, KafkaAddress, is_broker
from fdstream.io.selection import Selection
from fdstream.storage import identity

_KAFKA_PORT = "9092"
_LOOPBACK = ("127.0.0.1", "[::1]")


def identities(uri: str, stream: str = "stdout") -> set[Hashable]:
    """Two URIs lead to the same data if they share any of these. `-` is that stream of `sys`."""
    if uri.startswith(KAFKA):
        address = KafkaAddress.parse(uri)
        servers = address.client_options["bootstrap.servers"].split(",")
        return {(KAFKA, _server(server), address.topic) for server in servers}
    found: set[Hashable] = {(stream,) if uri == "-" else identity(uri)}
    with suppress(OSError, ValueError, AttributeError):  # no such file, or a closed stream
        status = os.stat(getattr(sys, stream).fileno() if uri == "-" else uri)
        # What is written to a terminal or a socket is not read back from it.
        if stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode):
            found.add((status.st_dev, status.st_ino))
    return found


def _server(server: str) -> tuple[str, str]:
    name = server.strip().lower()
    host, _, port = name.rpartition(":")
    host, port = (host, port) if port.isdigit() else (name, _KAFKA_PORT)
    return "localhost" if host in _LOOPBACK else host.rstrip("."), port


class Inputs:
    """All that some inputs read now, and would read if it appeared."""

    def __init__(self, uris: Iterable[str], any_ending: bool) -> None:
        self.files: list[str] = []
        """The local files that there are now."""
        self.identities: set[Hashable] = set()
        self._selections: list[Selection] = []
        for uri in uris:
            path = uri.removeprefix(WATCH)
            self.identities |= identities(path, "stdin")
            if path == "-" or is_broker(path):
                continue
            if os.path.isfile(path):
                self.files.append(path)
                continue
            self._selections.append(selection := Selection(path, any_ending))
            if not storage.is_url(path):
                self.files += [
                    found.path for found in filter(selection.is_read, selection.matches())
                ]
        for file in self.files:
            self.identities |= identities(file)

    def would_read(self, uri: str, stream: str = "stdout") -> bool:
        """Whether what is written to `uri` comes back as input, in this run or the next."""
        if self.identities & identities(uri, stream):
            return True
        return uri != "-" and any(uri in selection for selection in self._selections)
