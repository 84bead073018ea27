"""Rewrite the parts of the docs that come from the code."""

import re
from pathlib import Path

from filbert import Settings

PAGE = Path(__file__).parents[1] / "docs" / "python.md"


def with_options(page):
    rows = [
        f"| `{name}` | `{field.default!r}` | {field.description} |" for name, field in Settings.model_fields.items()
    ]
    table = "\n".join(["| option | default | meaning |", "| --- | --- | --- |", *rows])
    return re.sub(r"(?s)(?<=<!-- options -->\n).*?(?=<!-- end -->)", lambda _: table + "\n", page)


if __name__ == "__main__":
    PAGE.write_text(with_options(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
