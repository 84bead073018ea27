"""The service's settings. Each can come from the environment, as in `FILBERT_MAX_BODY_BYTES`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from filbert.core.errors import SettingsError

LOCAL_OWNER = "local"
KEY_ENTRY = re.compile(r"([a-z0-9_-]{1,64}):([!-~]{16,})")


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FILBERT_", env_ignore_empty=True, use_attribute_docstrings=True, frozen=True
    )

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("filbert"))
    """The folder for the database, data sets and traces."""
    database_url: SecretStr | None = None
    """A PostgreSQL database, as `postgresql://user:password@host/name`, in place of SQLite."""
    api_keys: Annotated[list[tuple[str, SecretStr]], NoDecode] = Field(default_factory=list)
    """`name:key` pairs, with commas between them. Without any, only this user of this machine is served."""
    workers: int | None = Field(None, ge=1)
    """The jobs that run at once. By default one for each GPU or for each four cores, and at least two."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then do the fits of batches."""
    retention_days: float | None = Field(None, gt=0)
    """Delete finished jobs and data sets after this time. By default nothing is deleted."""
    checkpoint_seconds: float = Field(10, gt=0)
    """The time between checkpoints. It grows if they take over a twentieth of it."""
    max_body_bytes: int = Field(64_000_000, ge=1)
    """The largest request, also after decompression. Data sets have their own limit."""
    max_dataset_bytes: int = Field(4_000_000_000, ge=1)
    """The largest data set, also after decompression."""
    max_trace_bytes: int = Field(4_000_000_000, ge=1)
    """The largest trace or other result, at 8 bytes a number."""
    max_queue: int = Field(1000, ge=1)
    """The most unfinished jobs that one name may have."""
    max_call_seconds: float = Field(600, gt=0)
    """The longest time for what is not a job: a check, a log density, a summary, a report or a conversion."""

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split(cls, keys: Any) -> Any:
        if not isinstance(keys, str):
            return keys
        entries = [KEY_ENTRY.fullmatch(entry.strip()) for entry in keys.split(",")]
        pairs = {entry[2]: entry[1] for entry in entries if entry}
        if len(pairs) < len(entries):
            raise ValueError(
                "each entry is `name:key`, with a lower-case name, and its own key of 16 characters or more"
            )
        return [(name, key) for key, name in pairs.items()]

    @classmethod
    def of(cls, **given: Any) -> Self:
        """What is not given, or is None, comes from the environment."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            raise SettingsError(f"FILBERT_{str(first['loc'][0]).upper()}: {cause}.") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
