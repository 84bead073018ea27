"""The templates. Whatever they are given is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from filbert.core.version import __version__

TEMPLATES = Path(__file__).with_name("templates")

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _environment.get_template(f"{template}.html").render(version=__version__, **values)
