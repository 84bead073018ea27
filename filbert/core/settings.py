"""The options of a run, for Python, the command line and HTTP alike."""

import secrets
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from filbert.core.errors import SettingsError

MAX_TREE_DEPTH = 20
MAX_AUTOMATIC_TUNE = 600


def chosen_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else seed


def _plain(value: Any) -> Any:
    """An array or an index as a list. Its own `tolist` would turn dates into integers."""
    return list(value) if getattr(value, "ndim", 0) == 1 else value


type Labels = Annotated[list[Any], BeforeValidator(_plain)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Like the constructor, but it raises `SettingsError`."""
        try:
            return cls(**options)
        except ValidationError as error:
            raise SettingsError(" ".join(cls._explain(item) for item in error.errors())) from None

    @field_validator("var_names", mode="before", check_fields=False)
    @classmethod
    def _one_name(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @classmethod
    def _explain(cls, error: Any) -> str:
        name, message = (".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ").rstrip("."))
        if error["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, 1)
            return f"`{name}` is not an option." + (f" Did you mean `{close[0]}`?" if close else "")
        return f"`{name}` cannot be {error['input']!r:.60}: {message}." if name else f"{message}."


class Placement(Options):
    """Where a model runs, and the labels of its dimensions."""

    device: str = Field("auto", pattern=r"^(auto|cpu|vulkan(:[0-9]+)?)$")
    """`auto`, `cpu`, `vulkan` or `vulkan:N`."""
    schedule: Literal["auto", "cpu", "lane", "group", "grid"] = "auto"
    """What serves a chain: the `cpu`, or on a GPU one thread (`lane`), a workgroup (`group`) or all of it (`grid`)."""
    precision: Literal["auto", "f64", "mixed", "f32"] = "auto"
    """`mixed` computes each row in f32. It and `f32` are checked against `f64` in warm-up."""
    coords: dict[str, Labels] = {}
    """Labels for dimensions, by name."""


class Settings(Placement):
    """The options of `filbert.sample`."""

    chains: int = Field(4, ge=1, le=2**20)
    """The number of chains."""
    draws: int = Field(1000, ge=1, le=10**9)
    """Draws for each chain after warm-up, before thinning."""
    tune: int | None = Field(None, ge=0, le=10**9)
    """Warm-up draws for each chain. By default warm-up ends when the chains agree, after 111 to 600."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """Makes the run repeatable. Without it, one is drawn and recorded in the trace."""
    target_accept: float = Field(0.8, gt=0, lt=1)
    """The acceptance rate that warm-up aims for, and raises if draws diverge. Higher takes smaller steps."""
    max_tree_depth: int = Field(10, ge=1, le=MAX_TREE_DEPTH)
    """A NUTS trajectory doubles at most this often."""
    method: Literal["nuts", "hmc"] = "nuts"
    """`hmc` takes a fixed number of steps for each draw."""
    steps: int | None = Field(None, ge=1, le=2**MAX_TREE_DEPTH)
    """Leapfrog steps for each draw of `hmc`. By default warm-up chooses them."""
    init: dict[str, Any] | list[dict[str, Any]] = {}
    """Starting values by parameter, for all chains or as a list with an entry for each. The rest start at random."""
    thin: int = Field(1, ge=1)
    """Keep one draw in this many."""
    var_names: list[str] | None = Field(None, min_length=1)
    """The variables to store. By default, all parameters and `:=` definitions."""
    log_likelihood: bool = False
    """Store the log density of each observation."""
    save_warmup: bool = False
    """Store the warm-up draws too."""
    tree: Literal["auto", "host", "device"] = "auto"
    """Where trees are built: by the `host`, from chains of K steps, or on the `device`, beside the gradient."""
    progress: bool = True
    """Show progress on standard error."""

    @property
    def kept_rows(self) -> tuple[int, int]:
        """How many draws a chain may store from warm-up, and stores after it."""
        return (MAX_AUTOMATIC_TUNE if self.tune is None else self.tune) * self.save_warmup, self.draws // self.thin

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.steps and self.method != "hmc":
            raise ValueError('`steps` needs method="hmc"')
        if self.method == "hmc" and not self.steps and self.tune == 0:
            raise ValueError('without a warm-up to choose them, method="hmc" needs `steps`')
        if self.thin > self.draws:
            raise ValueError(f"`thin` is {self.thin}, which would keep none of {self.draws} draws")
        if isinstance(self.init, list) and len(self.init) != self.chains:
            raise ValueError(f"`init` has {len(self.init)} entries, for {self.chains} chains")
        return self
