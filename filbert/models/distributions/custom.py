"""Observations whose log density the model writes out."""

from dataclasses import dataclass

from filbert.graph.node import Node
from filbert.models.distributions.base import Distribution, Domain, Real


@dataclass(frozen=True)
class Custom(Distribution):
    """`logp` is each outcome's log density, as an expression. It has a log likelihood, but cannot be drawn from."""

    is_proper = False
    logp: Real

    def log_density(self, x: Node) -> Node:
        return self.logp


@dataclass(frozen=True)
class CustomVector(Distribution, name="Custom"):
    """With one log density for each vector."""

    support, is_proper = Domain.VECTOR, False
    vector_logp: Real

    def log_density(self, x: Node) -> Node:
        return self.vector_logp
