"""The defaults and checks of addresses that the service and its client share."""

import ipaddress

DEFAULT_GALLERY = "default"


def is_loopback(host: str) -> bool:
    """Return True for a loopback `host`. Names are not resolved, to prevent DNS rebinding."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
