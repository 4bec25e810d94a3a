"""A server's socket, bound before its model loads so that a port in use fails at once."""

import ipaddress
import socket

from sumrank_jax.core.errors import InputError


def claim(host: str, port: int) -> socket.socket:
    """Bind without listening, so that clients are refused and not kept waiting until the server is ready."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise InputError(f"can't listen on {host}, port {port}: {error.strerror}") from None
    return bound


def drop_stalled_readers(bound: socket.socket, seconds: float) -> None:
    """On Linux, drop a client that stops reading its reply. It would otherwise hold memory and block a shutdown."""
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):
        bound.setsockopt(socket.IPPROTO_TCP, option, int(min(1000 * seconds, 2**31 - 1)))


def is_loopback(bound: socket.socket) -> bool:
    return ipaddress.ip_address(bound.getsockname()[0]).is_loopback


def address_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
