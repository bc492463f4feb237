"""Decides which addresses may be contacted. A list of URLs is untrusted input."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_address, ip_network

from tfrecipes import ConfigError

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


def parse_networks(texts: Iterable[str]) -> list[Network]:
    """Return the networks of the setting `allow`. Raises `ConfigError` for anything else."""
    try:
        return [ip_network(text, strict=False) for text in texts]
    except ValueError as error:
        raise ConfigError(f"allow: {error}", "list networks, such as [10.0.0.0/8]") from None


def is_allowed(text: str, allowed: Sequence[Network] = ()) -> bool:
    """Return whether an IP address is public, or lies in one of the `allowed` networks.

    An IPv6 address that stands for an IPv4 one is judged as that.
    """
    address = ip_address(text)
    if any(address in network for network in allowed):
        return True
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast
    translated = IPv4Address(int(address) % 2**32) if address in _NAT64 else None
    if inner := address.ipv4_mapped or address.sixtofour or translated:
        return is_allowed(str(inner), allowed)
    return address.is_global and address in _GLOBAL_UNICAST and not address.teredo
