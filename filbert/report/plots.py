"""Plots by ArviZ, as PNG images."""

import base64
import io
import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

MAX_CHAINS, MAX_DRAWS, MAX_TITLE = 8, 2000, 36
WIDTH_INCHES, ROW_INCHES, COLUMNS, DPI = 10.5, 2.0, 3, 120
STYLE = {"font.size": 9, "axes.titlesize": 10, "axes.labelsize": 9, "xtick.labelsize": 8, "ytick.labelsize": 8}


@dataclass(frozen=True)
class Plot:
    """`draw` is given the module `arviz_plots`, and gives a plot collection or a figure."""

    title: str
    note: str
    draw: Callable[[Any], Any]

    def image(self) -> dict[str, Any]:
        """A plot can fail on few or constant draws, and the rest of the report is then still of use."""
        import arviz_plots
        import matplotlib.pyplot as pyplot

        before, content = set(pyplot.get_fignums()), io.BytesIO()
        own = STYLE | {"text.parse_math": False}  # labels are plain text, even with `$`
        try:
            with pyplot.style.context(["arviz-variat", own]), pyplot.ioff(), warnings.catch_warnings(action="ignore"):
                drawn = self.draw(arviz_plots)
                figure = drawn.viz["figure"].item() if hasattr(drawn, "viz") else drawn
                figure.savefig(content, format="png", dpi=DPI)
        except (ValueError, ArithmeticError, LookupError):
            logger.debug("A plot failed", exc_info=True)
            return {"title": self.title, "note": "These draws are too few or too alike to plot.", "png": None}
        finally:
            for number in set(pyplot.get_fignums()) - before:
                pyplot.close(number)
        png, width = base64.b64encode(content.getvalue()).decode(), round(100 * figure.get_figwidth())
        return {"title": self.title, "note": self.note, "png": png, "width": width}


def layout(panels: int, columns: int = COLUMNS, row_inches: float = ROW_INCHES) -> dict[str, Any]:
    size = WIDTH_INCHES * max(min(panels, columns) / columns, 0.6), row_inches * math.ceil(panels / columns) + 0.3
    return {"backend": "matplotlib", "figure_kwargs": {"figsize": size}}


def panels(names: list[str]) -> dict[str, Any]:
    """Options for a panel for each of the variables `0`, `1`, …. A label may hold what no variable's name can."""
    from arviz_base.labels import MapLabeller

    titles: dict[Any, Any] = {
        str(at): name if len(name) <= MAX_TITLE else f"{name[: MAX_TITLE - 1]}…" for at, name in enumerate(names)
    }
    return layout(len(names)) | {"labeller": MapLabeller(var_name_map=titles), "col_wrap": COLUMNS}


def excerpt(group: xr.Dataset, scalars: list[NDArray[Any]], statistics: xr.Dataset | None = None) -> xr.DataTree:
    """A trace of these scalars alone, with no more chains and draws than a plot can show."""
    step = math.ceil(group.sizes["draw"] / MAX_DRAWS)
    variables = {str(at): (("chain", "draw"), values) for at, values in enumerate(scalars)}
    kept = {"chain": slice(MAX_CHAINS), "draw": slice(None, None, step)}
    posterior = xr.Dataset(variables, {name: group[name] for name in kept}).isel(kept)
    if statistics is None:
        return xr.DataTree.from_dict({"posterior": posterior})
    # A divergence shows at the draw that stands for it.
    diverging = statistics["diverging"].to_numpy()[:MAX_CHAINS]
    marks = np.logical_or.reduceat(diverging, np.arange(0, diverging.shape[1], step), axis=1)
    flags = xr.Dataset({"diverging": (("chain", "draw"), marks)}, posterior.coords)
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": flags})
