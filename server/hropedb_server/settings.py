"""What the operator chose."""

import ipaddress
from dataclasses import dataclass, field

from hropedb.gateway.settings import GatewaySettings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Settings(GatewaySettings):
    store: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int = 8750
    workers: int = 1
    allow_anonymous: bool = False
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    tls_cert: str | None = None
    tls_key: str | None = None
    max_requests: int = 1024
    """In progress in one worker, feeds included."""
    buffer_bytes: int = 256 << 20
    """Of bodies and long answers, held in one worker's memory."""
    stall_seconds: float = 60.0
    drain_seconds: int = 25
    gc_hours: float = 24.0
    log_level: str = "info"
    tokenizer: str | None = None
