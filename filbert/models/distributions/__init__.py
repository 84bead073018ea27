"""The distributions, each declared once. Gradients come from differentiating their expressions."""

from filbert.models.distributions import custom, discrete, multivariate, positive, real
from filbert.models.distributions.base import FAMILIES

__all__ = ["FAMILIES", "custom", "discrete", "multivariate", "positive", "real"]
