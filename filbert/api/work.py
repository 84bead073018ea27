"""What a worker has at hand during one call."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filbert.api.inputs import Inputs
from filbert.api.settings import ServiceSettings
from filbert.api.store import Store
from filbert.core.bundle import write_bundle
from filbert.core.files import move_durably
from filbert.core.progress import REFRESH_SECONDS, Status


@dataclass(frozen=True)
class Orders:
    """What the server may ask of a running job."""

    save: threading.Event = field(default_factory=threading.Event)  # write a checkpoint
    pause: threading.Event = field(default_factory=threading.Event)  # do that and leave, once the turn has paid
    leave: threading.Event = field(default_factory=threading.Event)  # the same, at once
    stop: threading.Event = field(default_factory=threading.Event)  # end, and keep what is finished


@dataclass
class Work:
    """`folder` has the request. `scratch` is empty, and the server removes it afterwards."""

    settings: ServiceSettings
    store: Store
    owner: str
    folder: Path
    scratch: Path
    orders: Orders
    note: Callable[[dict[str, Any]], None]
    status: Status = field(default_factory=Status)
    reported_at: float = field(default_factory=time.monotonic)

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.store, self.owner, self.folder, self.scratch, self.settings.max_dataset_bytes)

    def report(self, status: Status) -> None:
        is_first, self.status = not self.status.total, status
        if is_first or time.monotonic() > self.reported_at + REFRESH_SECONDS:
            self.note({"progress": asdict(status)})
            self.reported_at = time.monotonic()

    def keep(self, name: str, value: Any) -> None:
        write_bundle(value, self.scratch / name)
        move_durably(self.scratch / name, self.folder / name)
