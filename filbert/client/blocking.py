"""`Client` and `Job`: the methods of `AsyncClient` and `AsyncJob`, as plain functions."""

import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Concatenate, Self

from filbert.api import schemas
from filbert.client.asynchronous import DEFAULT_URL, AsyncClient
from filbert.client.connection import BlockingTransport
from filbert.client.job import AsyncJob


def _finished[T](work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("Only an asynchronous transport suspends.")


def _blocking[**P, T](method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def run(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return _finished(method(self._inner, *arguments, **keywords))

    return run


def _giving_job[**P](
    method: Callable[Concatenate[Any, P], Awaitable[AsyncJob]],
) -> Callable[Concatenate[Any, P], "Job"]:
    @functools.wraps(method)
    def run(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> "Job":
        return Job(_finished(method(self._inner, *arguments, **keywords)))

    return run


class Job:
    """The handle of a job, as `Client.submit` gives it."""

    def __init__(self, inner: AsyncJob) -> None:
        self._inner, self.id = inner, inner.id

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def info(self) -> schemas.Job:
        """The state that was last seen."""
        return self._inner.info

    def events(self) -> Iterator[schemas.Job]:
        """The job's state as it changes, until it has finished. A restart of the service does not end it."""
        states = self._inner.events()
        try:
            while state := _finished(anext(states, None)):
                yield state
        finally:
            _finished(states.aclose())

    refresh = _blocking(AsyncJob.refresh)
    wait = _blocking(AsyncJob.wait)
    result = _blocking(AsyncJob.result)
    batch = _blocking(AsyncJob.batch)
    trace = _blocking(AsyncJob.trace)
    summary = _blocking(AsyncJob.summary)
    diagnose = _blocking(AsyncJob.diagnose)
    report = _blocking(AsyncJob.report)
    save = _blocking(AsyncJob.save)
    extend = _giving_job(AsyncJob.extend)
    cancel = _blocking(AsyncJob.cancel)
    delete = _blocking(AsyncJob.delete)


class _Inner(AsyncClient):
    _transport = BlockingTransport


class Client:
    __doc__ = AsyncClient.__doc__

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, *, timeout: float = 600, patience: float = 120
    ) -> None:
        self._inner = _Inner(url, api_key, timeout=timeout, patience=patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def jobs(self, status: schemas.State | None = None, limit: int = 100) -> list[Job]:
        """The newest ones first."""
        return list(map(Job, _finished(self._inner.jobs(status, limit))))

    close = _blocking(AsyncClient.close)
    sample = _blocking(AsyncClient.sample)
    sample_prior = _blocking(AsyncClient.sample_prior)
    predict = _blocking(AsyncClient.predict)
    log_likelihood = _blocking(AsyncClient.log_likelihood)
    loo = _blocking(AsyncClient.loo)
    kfold = _blocking(AsyncClient.kfold)
    calibrate = _blocking(AsyncClient.calibrate)
    batch = _blocking(AsyncClient.batch)
    submit = _giving_job(AsyncClient.submit)
    job = _giving_job(AsyncClient.job)
    upload = _blocking(AsyncClient.upload)
    upload_model = _blocking(AsyncClient.upload_model)
    delete = _blocking(AsyncClient.delete)
    log_density = _blocking(AsyncClient.log_density)
    log_densities = _blocking(AsyncClient.log_densities)
    leapfrog = _blocking(AsyncClient.leapfrog)
    devices = _blocking(AsyncClient.devices)
