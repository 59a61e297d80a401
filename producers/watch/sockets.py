"""Notices look-ups of hosts, new connections, and sends on those that were open already."""

from types import ModuleType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.patching.rebinding import rebind
from runreel.producers.watch.noticing import notice_methods, stand_in

_LOOKUPS = ("getaddrinfo", "gethostbyaddr", "gethostbyname", "gethostbyname_ex")


def patch(module: ModuleType) -> None:
    """Watch the look-ups, connections and sends of a socket, TLS or event loop module."""
    if module.__name__ in ("socket", "gevent.socket"):  # `patch_all` puts the second in its place
        notice_methods(module.socket, ["connect", "connect_ex"], connected)
        notice_methods(module.socket, ["send", "sendall", "sendfile"], _sent)
        notice_methods(module.socket, ["sendto"], lambda sock, *args: connected(sock, args[-1]))
        notice_methods(module.socket, ["sendmsg"], _sent_message)
        home = module.__name__
        rebind(
            module, {name: stand_in(getattr(module, name), _looked_up, home) for name in _LOOKUPS}
        )
    elif module.__name__ in ("ssl", "gevent.ssl"):
        notice_methods(module.SSLSocket, ["send", "write"], _sent)
    elif module.__name__ == "uvloop":  # whose sockets are not Python's
        import asyncio

        notice_methods(module.Loop, ["create_connection", "create_unix_connection"], _opened)
        notice_methods(asyncio.StreamWriter, ["write", "writelines"], _streamed)


def address_of(peer: Any) -> str:
    """Write a peer as host:port or a Unix socket's path. It is empty for one end of a pair."""
    if isinstance(peer, tuple):
        host, port = (part.decode() if isinstance(part, bytes) else part for part in peer[:2])
        return str(host) if port in (None, 0) else f"{host}:{port}"
    text = peer.decode(errors="replace") if isinstance(peer, bytes) else str(peer or "")
    return text.replace("\0", "@")


def connected(sock: Any, peer: Any) -> list[Act]:
    """Describe traffic to a peer. A peer with no address gives nothing."""
    address = address_of(peer)
    return [Act("network", address)] if address else []


def _sent(sock: Any, *_: Any, **__: Any) -> list[Act]:
    return connected(sock, sock.getpeername())


def _sent_message(sock: Any, *args: Any) -> list[Act]:
    return connected(sock, args[3]) if args[3:] and args[3] else _sent(sock)


def _looked_up(host: Any, port: Any = None, *_: Any, **__: Any) -> list[Act]:
    """Describe a look-up of a host.

    Without a port, an address in numbers or this machine's own name asks nobody.
    """
    import socket

    name = address_of((host or "localhost", None))
    known = name in ("localhost", socket.gethostname()) or ":" in name or name[-1].isdigit()
    return [] if known and not port else connected(None, (name, port))


def _opened(loop: Any, protocol: Any, host: Any = None, port: Any = None, **more: Any) -> list[Act]:
    return connected(None, (host, port) if port else host or more.get("path"))


def _streamed(writer: Any, *_: Any, **__: Any) -> list[Act]:
    return connected(None, writer.get_extra_info("peername"))
