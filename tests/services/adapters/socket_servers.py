"""A provider and a proxy on plain loopback sockets, for tests that decide each byte and when a connection closes."""

import datetime
import ipaddress
import select
import socket
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from http.client import parse_headers
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.services.adapters.http_provider import Request


def reply(status=200, body="done", headers=""):
    return f"HTTP/1.1 {status} Status\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def write_certificate(file):
    """Writes a key and a self-signed certificate for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(private + certificate.public_bytes(pem))


class Peer:
    """The server's end of one connection."""

    def __init__(self, connection):
        self.socket, self.port, self.closed = connection, connection.getpeername()[1], threading.Event()

    def read_head(self):
        with self.socket.makefile("rb", buffering=0) as stream:
            line = stream.readline().decode().split()
            return Request(*line[:2], parse_headers(stream), b"", self.port) if line else None

    def read_body(self, request):
        body = b""
        while (left := int(request.headers.get("Content-Length", 0)) - len(body)) and (more := self.socket.recv(left)):
            body += more
        return body

    def send(self, *writes):
        """Sends the writes in one packet where the system allows. Over TLS, each is a record of its own."""
        self._cork(1)
        for each in writes:
            self.socket.sendall(each)
        self._cork(0)

    def _cork(self, on):
        self.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, "TCP_CORK", socket.TCP_NODELAY), on)

    def close(self, reset=False):
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class _Handler(BaseRequestHandler):
    def handle(self):
        server, connection = self.server, self.request
        with suppress(OSError):
            peer = Peer(server.tls.wrap_socket(connection, server_side=True) if server.tls else connection)
            server.peers.append(peer)
            try:
                while request := peer.read_head():
                    server.requests.append(request)
                    (server.script.pop(0) if server.script else server.default)(peer, request)
            finally:
                peer.close()
                peer.closed.set()


@contextmanager
def serving_sockets(default, certificate=None):
    """Runs a server that gives each request's head to the next function in its `script`, or else to `default`."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads, server.tls = True, None
        if certificate:
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(certificate)
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_address[1]}"
        server.requests, server.script, server.peers, server.default = [], [], [], default
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def answering(*writes, then=None):
    """Returns a script entry that reads the whole request and sends the writes. `then` is "close" or "reset"."""

    def act(peer, request):
        peer.read_body(request)
        peer.send(*writes)
        if then:
            peer.close(reset=then == "reset")

    return act


def relaying_to(url):
    """Returns a script entry that acts as a proxy for one server, whichever server the request names."""

    def act(peer, request):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as upstream:
            (_tunnel if request.method == "CONNECT" else _forward)(peer, request, upstream)

    return act


def _tunnel(peer, request, upstream):
    peer.send(b"HTTP/1.1 200 OK\r\n\r\n")
    other = {peer.socket: upstream, upstream: peer.socket}
    while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
        other[ready].sendall(data)
    peer.close()


def _forward(peer, request, upstream):
    lines = [f"{request.method} {urlsplit(request.target).path} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in request.headers.items() if not name.startswith("Proxy-")]
    upstream.sendall("\r\n".join([*lines, "", ""]).encode() + peer.read_body(request))
    upstream.shutdown(socket.SHUT_WR)
    with upstream.makefile("rb") as answer:
        peer.send(answer.read())
