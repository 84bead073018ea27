"""A plain leapfrog integrator, and NUTS by recursion: slow, and simple enough to check by eye."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Point:
    position: np.ndarray
    momentum: np.ndarray
    gradient: np.ndarray
    log_density: float


def velocity(momentum, inverse_metric):
    return inverse_metric @ momentum if np.ndim(inverse_metric) == 2 else inverse_metric * momentum


def step(target, point, step_size, inverse_metric, is_matched=False):
    momentum = point.momentum + 0.5 * step_size * point.gradient
    drift = np.sin(2 * np.arctan(step_size / 2)) if is_matched else step_size
    position = point.position + drift * velocity(momentum, inverse_metric)
    log_density, gradient = target(position)
    return Point(position, momentum + 0.5 * step_size * gradient, gradient, log_density)


def start(target, position, momentum):
    return Point(position, momentum, *target(position)[::-1])


def integrate(target, position, momentum, step_size, steps, inverse_metric=1.0):
    points = [start(target, position, momentum)]
    for _ in range(steps):
        points.append(step(target, points[-1], step_size, inverse_metric))
    return points[1:]


@dataclass(frozen=True)
class Tree:
    """`points` is in the order of time, and `chances` gives each its probability of being the draw."""

    points: list
    chances: np.ndarray
    weight: float


class Nuts:
    def __init__(self, target, point, step_size, inverse_metric, directions, max_depth, is_matched=False):
        self.target, self.step_size, self.inverse_metric = target, step_size, inverse_metric
        self.is_matched = is_matched
        self.initial_energy, self.acceptances, self.diverged = self.energy(point), [], False
        self.tree, self.reached_limit = Tree([point], np.ones(1), 1.0), False
        for depth in range(max_depth):
            sign = -1 if directions >> depth & 1 else 1
            new = self.build(self.tree.points[-1 if sign > 0 else 0], sign, depth)
            if new is None:
                return
            self.tree, turned = self.merge(self.tree, new, sign, min(1, new.weight / self.tree.weight))
            if turned:
                return
        self.reached_limit = True

    def energy(self, point):
        return 0.5 * point.momentum @ velocity(point.momentum, self.inverse_metric) - point.log_density

    def build(self, point, sign, depth):
        """The next 2^depth steps, or None if they diverge or turn."""
        if depth == 0:
            point = step(self.target, point, sign * self.step_size, self.inverse_metric, self.is_matched)
            error = self.energy(point) - self.initial_energy
            self.diverged = not error <= 1000
            self.acceptances.append(0 if self.diverged else np.exp(min(0, -error)))
            return None if self.diverged else Tree([point], np.ones(1), max(np.exp(-error), 1e-300))
        old = self.build(point, sign, depth - 1)
        new = old and self.build(old.points[-1 if sign > 0 else 0], sign, depth - 1)
        if new is None:
            return None
        tree, turned = self.merge(old, new, sign, new.weight / (old.weight + new.weight))
        return None if turned else tree

    def merge(self, old, new, sign, chance_of_new):
        (left, left_chance), (right, right_chance) = [(old, 1 - chance_of_new), (new, chance_of_new)][::sign]
        spans = left.points + right.points, left.points + right.points[:1], left.points[-1:] + right.points
        chances = np.concatenate([left_chance * left.chances, right_chance * right.chances])
        return Tree(spans[0], chances, old.weight + new.weight), any(map(self.turns, spans))

    def turns(self, points):
        total = velocity(sum(point.momentum for point in points), self.inverse_metric)
        return not (total @ points[0].momentum > 0 and total @ points[-1].momentum > 0)
