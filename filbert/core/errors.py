"""Every exception and warning that Filbert raises."""


class FilbertError(Exception):
    """The base of every error that a user can cause or meet."""

    field: str | None = None  # of a request to the service, where one is at fault


class ModelError(FilbertError):
    """The model text is wrong. `line` and `column` count from 1, where the cause has a place."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class DataError(FilbertError):
    """The data cannot be read, or does not fit the model."""


class SettingsError(FilbertError):
    """An option is unknown, out of range, or at odds with another."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class LimitError(FilbertError):
    """An input or a run is larger than a stated limit."""


class SamplingError(FilbertError):
    """The sampler cannot give right draws from this posterior."""


class PrecisionError(SamplingError):
    """The requested precision is too coarse for this posterior."""


class TraceError(FilbertError):
    """A trace cannot be read, written or summarised."""


class DeviceError(FilbertError):
    """A device is missing, lacks a feature, ran out of memory or was lost."""


class LoopLimitError(DeviceError):
    """A software Vulkan driver ended a loop early, so the results were discarded."""


class TensorError(FilbertError):
    """A tensor's shape, dtype or device does not suit an operation."""


class KernelError(FilbertError):
    """A kernel breaks a rule of the kernel language, or failed a checked run."""


class ServiceError(FilbertError):
    """The service cannot be reached, refused a request, or failed. `status` is the HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class JobCancelledError(FilbertError):
    """A job of the service was cancelled."""


class DeadlineError(FilbertError):
    """A job of the service did not finish by its deadline."""


class SamplingWarning(UserWarning):
    """The run finished, but its draws need a second look."""


def encodable(text: str) -> str:
    """A message may quote half of a surrogate pair, which JSON can spell and UTF-8 cannot."""
    return text.encode(errors="replace").decode()
