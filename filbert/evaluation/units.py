"""The observations that cross-validation leaves out, one at a time or in folds."""

from __future__ import annotations

import functools
import hashlib
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from filbert.core.errors import SettingsError
from filbert.core.evaluation import KFoldOptions
from filbert.core.scores import OBSERVED
from filbert.graph.node import Node, Shape, lengths
from filbert.graph.structure import broadcast_to
from filbert.models.binding import BoundModel
from filbert.models.composites import Censored
from filbert.models.data.dimensions import indexed_dimension
from filbert.models.observations import Edit, Observation
from filbert.models.shapes import describe_shape
from filbert.models.syntax import suggestion
from filbert.sampler.trace import Layout


@dataclass(frozen=True)
class Block:
    """One outcome, or several that are scored together."""

    names: list[str]
    shape: Shape
    present: NDArray[Any]

    def log_likelihood(self, bound: BoundModel, is_held_out: bool) -> Node:
        """An outcome that the fit did not see may be impossible under some draws."""
        terms = (bound.observations[name].term for name in self.names)
        nodes = (broadcast_to(term.guarded if is_held_out else term.pointwise, self.shape) for term in terms)
        return functools.reduce(operator.add, nodes)

    def mask(self, chosen: NDArray[Any]) -> NDArray[Any]:
        mask = np.zeros_like(self.present)
        mask[self.present] = chosen
        return mask


def _present(observation: Observation) -> NDArray[Any]:
    mask = np.zeros(observation.term.pointwise.lengths, bool)
    mask.reshape(-1)[slice(None) if observation.kept is None else observation.kept] = True
    return mask


class Units:
    """They are numbered block by block, each in C order. A missing outcome is none of them."""

    def __init__(self, bound: BoundModel, names: list[str], joint: bool) -> None:
        self.bound, self.blocks = bound, []
        for group in [sorted(names)] if joint else [[name] for name in sorted(names)]:
            observations = [bound.observations[name] for name in group]
            if len(shapes := {item.term.pointwise.shape for item in observations}) > 1:
                listing = " and ".join(sorted(map(describe_shape, shapes)))
                raise SettingsError(f"`joint` needs outcomes along the same rows, but these are {listing}.")
            self.blocks.append(
                Block(group, shapes.pop(), np.asarray(np.any(list(map(_present, observations)), axis=0)))
            )
        self._ends = np.cumsum([np.count_nonzero(block.present) for block in self.blocks])
        self.count = int(self._ends[-1])

    def masks(self, chosen: NDArray[Any]) -> list[tuple[Block, NDArray[Any]]]:
        """The elements of each block that a mask over all units chooses."""
        pairs = zip(self.blocks, np.split(chosen, self._ends[:-1]), strict=True)
        return [(block, block.mask(part)) for block, part in pairs]

    def without(self, chosen: NDArray[Any]) -> dict[str, Edit]:
        return {name: Edit(dropped=mask) for block, mask in self.masks(chosen) for name in block.names}

    def labelled(self, values: NDArray[Any]) -> xr.DataArray:
        """With the outcome's own coordinates, or for several, along `observation`."""
        first = self.blocks[0].names[0]
        if (node := self.bound.observations[first].log_likelihood).size == self.count:
            layout = Layout(self.bound.dimensions, self.bound.observations)
            (array,) = layout.dataset({first: (node.shape, values.reshape(node.lengths))}, {}).data_vars.values()
            return array
        names = np.array([" + ".join(block.names) for block in self.blocks], object)
        coordinates = {
            "observation": np.arange(self.count),
            "outcome": ("observation", names.repeat(np.diff(self._ends, prepend=0))),
            "position": ("observation", np.concatenate([np.flatnonzero(block.present) for block in self.blocks])),
        }
        return xr.DataArray(values, coordinates, "observation")

    def identified(self, values: NDArray[Any]) -> xr.DataArray:
        """Labelled, and with a digest of what was observed. Single precision hides how a logarithm was rounded."""
        digest = hashlib.blake2b(digest_size=16)
        for item in (self.bound.observations[name] for block in self.blocks for name in block.names):
            with np.errstate(over="ignore"):
                digest.update((np.asarray(item.value.value, np.float32) + 0.0).tobytes())
            if item.weight and ((weights := np.asarray(item.weight.value, np.float32)) != 1).any():
                digest.update(weights.tobytes())
            if isinstance(item.law, Censored):
                for kind, flag in item.law.flags(item.outcomes).items():
                    digest.update(kind.encode() + np.asarray(item.present(flag).value, bool).tobytes())
        return self.labelled(values).assign_attrs({OBSERVED: digest.hexdigest()})

    def folds(self, options: KFoldOptions) -> NDArray[Any]:
        """Each unit's fold, from 0. They do not depend on the trace, so that models get the same ones."""
        groups = np.concatenate([self._groups(block, options)[block.present] for block in self.blocks])
        codes, distinct = pd.factorize(groups, sort=options.folds is None)
        if len(distinct) < 2 or codes.min() < 0:
            raise SettingsError("K-fold needs two or more folds, and a fold for every row.")
        if options.folds is not None:
            return codes
        return np.asarray(
            np.random.default_rng(options.seed or 0).permutation(len(distinct))[codes] % min(options.k, len(distinct))
        )

    def _groups(self, block: Block, options: KFoldOptions) -> NDArray[Any]:
        shape, values = block.shape, np.arange(block.present.size).reshape(block.present.shape)
        if options.folds is not None:
            shape, values = block.shape[:1], pd.Series(options.folds).to_numpy()
            if values.shape != lengths(shape):
                raise SettingsError(
                    f"`folds` has {len(values):,} entries, but `{block.names[0]}` has the shape {lengths(block.shape)}."
                )
        elif options.by is not None:
            shape, values = self._column(block, options.by)
        return np.broadcast_to(
            values.reshape([axis.length if axis in shape else 1 for axis in block.shape]), block.present.shape
        )

    def _column(self, block: Block, by: str) -> tuple[Shape, NDArray[Any]]:
        model, dimensions = self.bound.model, self.bound.dimensions
        for axis in (axis for axis in block.shape if axis.name == by):
            return (axis,), np.arange(axis.length)
        shapes = {name: dimensions.shape(data.dimensions) for name, data in model.data.items()}
        along = [
            name
            for name, shape in shapes.items()
            if shape == block.shape or (len(shape) == 1 and shape[0] in block.shape)
        ]
        found = [by] if by in along else [name for name in along if indexed_dimension(model, model.data[name]) == by]
        if len(found) != 1:
            raise SettingsError(
                f"`by` must name one column of the model along the rows of `{block.names[0]}`, and `{by}` does not."
                + (suggestion(by, along) or " For any other grouping, pass `folds`.")
            )
        return shapes[found[0]], dimensions.column(found[0]).values
