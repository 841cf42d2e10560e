"""A stand-in for an SSH tunnel to a server on this machine."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from urllib.parse import urlsplit


class Tunnel:
    """Replies come `delay_s` late. While `is_open` is clear, no request gets through."""

    def __init__(self, url):
        self.delay_s, self.is_open, self._sockets = 0.0, threading.Event(), []
        self.is_open.set()
        self._port, self._listener = urlsplit(url).port, socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self._start(self._accept)

    def cut(self):
        """Break every connection. New ones can be made."""
        for one in list(self._sockets):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.cut()
        self.is_open.set()
        for one in self._sockets:
            one.close()

    def _accept(self):
        while True:
            self._sockets.append(near := self._listener.accept()[0])
            try:
                self._sockets.append(far := socket.create_connection(("127.0.0.1", self._port)))
            except OSError:
                near.close()
                continue
            for source, target in ((near, far), (far, near)):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._start(self._receive, source, chunks := SimpleQueue(), source is far)
                self._start(self._forward, target, chunks, source is far)

    def _receive(self, source, chunks, is_reply):
        try:
            while data := source.recv(1 << 16):
                chunks.put((time.monotonic() + self.delay_s * is_reply, data))
        finally:
            chunks.put((0, b""))

    def _forward(self, target, chunks, is_reply):
        for due_s, data in iter(chunks.get, (0, b"")):
            time.sleep(max(due_s - time.monotonic(), 0))
            if not is_reply:
                self.is_open.wait()
            target.sendall(data)
        target.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _start(work, *arguments):
        def until_closed():
            with suppress(OSError):
                work(*arguments)

        threading.Thread(target=until_closed, daemon=True).start()
