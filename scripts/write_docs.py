"""Rewrite the tables in the docs that come from the code."""

import inspect
import re
from pathlib import Path

from filbert import Settings
from filbert.models.calls import parameters_of
from filbert.models.composites import COMPOSITES
from filbert.models.distributions import FAMILIES
from filbert.models.functions import ELEMENTWISE, FUNCTIONS

DOCS = Path(__file__).parents[1] / "docs"


def table(titles, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows))


def words(item):
    return " ".join(item.__doc__.split())


def signature(name):
    parameters = parameters_of(name).values()
    texts = (
        item.name if item.default is inspect.Parameter.empty else f"{item.name}={item.default}" for item in parameters
    )
    return f"`{name}({', '.join(texts)})`"


def distributions():
    for name, forms in sorted(FAMILIES.items()):
        for form in forms:
            given = forms[0].domains()
            call = f"`{name}({', '.join(key if key in given else f'{key}=' for key in form.domains())})`"
            yield call, form.support.words, "yes" * form.has_cdf(), words(form)


def composites():
    for name, (kind, required, optional) in COMPOSITES.items():
        yield f"`{name}({', '.join([*required, *(f'{key}=' for key in optional)])})`", words(kind)


def parts():
    options = (
        (f"`{name}`", f"`{field.default!r}`", field.description) for name, field in Settings.model_fields.items()
    )
    return {
        "options": table(["option", "default", "meaning"], options),
        "distributions": table(["distribution", "outcome", "CDF", "notes"], distributions()),
        "composites": table(["form", "meaning"], composites()),
        "elementwise": ", ".join(map(signature, sorted(ELEMENTWISE))) + "\n",
        "functions": table(["function", "gives"], ((signature(name), words(item)) for name, item in FUNCTIONS.items())),
    }


def updated(page):
    for name, text in parts().items():
        page = re.sub(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", lambda _, text=text: text, page, count=1)
    return page


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
