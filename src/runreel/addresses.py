"""What the servers need to know of a host's name. Pure."""

import ipaddress


def is_loopback(host: str | None) -> bool:
    """Whether only this machine can reach the host. No name is looked up."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
