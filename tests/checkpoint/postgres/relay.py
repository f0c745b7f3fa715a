"""A network between a store and its server, which a test can break at a chosen statement."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """Passes bytes between `url` and the server, until a client sends those given to `arm`."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = url.replace(f":{self._port}/", f":{port}/")
        self.fired = threading.Event()
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._trap = None

    def __enter__(self):
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        _cut(self._listener)
        self.resume()
        self._accepting.join()
        for end in [self._listener, *self._sockets]:
            _cut(end)
            end.close()

    def arm(self, marker, fault):
        """Have the next bytes that hold `marker` go to `fault`, one of the methods below."""
        self.fired.clear()
        self._trap = (marker, fault)

    def lose_request(self, data, client, server):
        _cut(client)
        _cut(server)

    def lose_reply(self, data, client, server):
        _cut(client)
        server.sendall(data)

    def deliver_late(self, data, client, server):
        """The client has long reconnected when its request arrives."""
        _cut(client)
        threading.Event().wait(0.3)
        server.sendall(data)

    def stall_before(self, data, client, server):
        self._hold(b"", data, server)

    def stall_halfway(self, data, client, server):
        """Nothing more passes on any connection until `resume`."""
        self._hold(data[:-100], data[-100:], server)

    def stall_during(self, fault, *arguments):
        self._flowing.clear()
        fault(*arguments)
        self.resume()

    def resume(self):
        self._flowing.set()

    def _hold(self, first, rest, server):
        self._flowing.clear()
        server.sendall(first)
        self.fired.set()
        self._flowing.wait()
        server.sendall(rest)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                self._flowing.wait()
                self._sockets.append(server := socket.create_connection(("127.0.0.1", self._port)))
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target, is_request):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if is_request and self._trap and self._trap[0] in data:
                    (_, fault), self._trap = self._trap, None
                    fault(data, source, target)
                    self.fired.set()
                else:
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def _cut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
