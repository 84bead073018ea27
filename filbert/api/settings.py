"""The service's settings. Each can come from the environment, as in `FILBERT_MAX_BODY_BYTES`."""

import ipaddress

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FILBERT_", use_attribute_docstrings=True)

    api_key: SecretStr | None = Field(None, min_length=16)
    """With a key, every request must carry it as a bearer token. Without one, only this machine is served."""
    max_body_bytes: int = Field(64_000_000, ge=1)
    """A larger request is refused with 413."""
    max_trace_bytes: int = Field(500_000_000, ge=1)
    """A run that would store more is refused with 413, before it starts."""
    max_requests: int = Field(16, ge=1)
    """Beyond this many sampling requests at once, the next is refused with 429."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
