import functools

import pytest

import filbert.tensor as ft


@pytest.fixture
def put(device):
    return functools.partial(ft.asarray, device=device)
