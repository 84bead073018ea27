"""Model text to statements. The text is parsed, and never run as Python."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from lark import Lark, Token, Transformer_NonRecursive, UnexpectedCharacters, UnexpectedToken, v_args
from lark.exceptions import VisitError
from lark.lark import PostLex

from filbert.core.errors import LimitError
from filbert.models import syntax
from filbert.models.syntax import Expression, Place

MAX_CHARACTERS = 100_000
MAX_DEPTH = 150
VALUE_ENDS = "NAME", "NUMBER", "STRING", "RPAR", "RSQB"
HINTS = {
    "^": " Write a power as `**`.",
    "{": " A model is a plain list of statements, with no blocks.",
    ".": " A name has no dots, and `*` and `/` are already elementwise.",
    "/": " A comment starts with `#`.",
    "\\": " To continue a line, put the expression in parentheses.",
}


class _JoinLines(PostLex):
    always_accept = ("_END", "NAME")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        previous = None
        for token in stream:
            if (
                opened
                and previous
                and token.type == "NAME"
                and token.line != previous.line
                and previous.type in VALUE_ENDS
            ):
                break
            previous = previous if token.value == "\n" else token
            if token.value in ("(", "["):
                opened.append(token)
            elif token.value in (")", "]") and opened:
                opened.pop()
            if token.value != "\n" or not opened:
                yield token
        if opened:
            yield opened[-1].update(type="UNCLOSED")  # which no rule accepts


@functools.cache
def _parser() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", postlex=_JoinLines())


def parse(source: str) -> list[syntax.Statement]:
    if len(source) > MAX_CHARACTERS:
        raise LimitError(f"The model has {len(source):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    try:
        return list(_Builder(source).transform(_parser().parse(source + "\n")))
    except UnexpectedCharacters as error:
        raise Place(error.line, error.column, source).error(_unexpected(error.char)) from None
    except UnexpectedToken as error:
        raise Place(error.line, error.column, source).error(_explain(error)) from None
    except VisitError as error:
        raise error.orig_exc from None


def _unexpected(text: str) -> str:
    return f"`{text}` is not expected here.{HINTS.get(text, '')}"


def _explain(error: UnexpectedToken) -> str:
    if error.token.type == "UNCLOSED":
        return f"this `{error.token}` is never closed, or a comma is missing within it."
    if error.token.type == "_END":
        if "NAME" in error.expected:
            return "the statement ends too early. To continue a line, put the expression in parentheses."
        return "a statement needs `~`, `=`, `:=` or `+=`, or starts with `data`, `dim` or `def`."
    if error.token.type in ("NAME", "NUMBER"):
        return f"`{error.token}` is not expected here. Is an operator or a comma missing before it?"
    return _unexpected(error.token)


@v_args(inline=True)
class _Builder(Transformer_NonRecursive[Token, list[syntax.Statement]]):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source

    def _at(self, token: Token) -> Place:
        return Place(token.line or 1, token.column or 1, self.source)

    def _start(self, expression: Expression) -> Place:
        return min((item.place for item in expression.walk()), key=lambda place: (place.line, place.column))

    def _limited(self, expression: Expression) -> Expression:
        if expression.depth > MAX_DEPTH:
            raise expression.place.error(
                f"expressions nest at most {MAX_DEPTH} deep. Name a part of this one with `=`."
            )
        return expression

    def start(self, *statements: Any) -> list[syntax.Statement]:
        return [item for group in statements for item in (group if isinstance(group, tuple) else [group])]

    def data(self, *items: Any) -> tuple[Any, ...]:
        return items

    dimensions = pinned = data

    def declaration(self, name: Token, dimensions: Any, target: Token | None, base: Token | None) -> syntax.Data:
        if base is not None and base not in ("0", "1"):
            raise self._at(base).error("positions count `from 0` or `from 1`.")
        return syntax.Data(
            self._at(name), str(name), dimensions or (), target and str(target), None if base is None else int(base)
        )

    def dimension(self, name: Token, value: Expression) -> syntax.Dimension:
        return syntax.Dimension(self._at(name), str(name), value)

    def pin(self, name: Token, value: Token | None) -> syntax.Pin:
        return syntax.Pin(
            self._at(name), str(name), value and (float(value) if value.type == "NUMBER" else value[1:-1])
        )

    def NAME(self, token: Token) -> Token:
        """Backticks let any text be a name."""
        return token.update(value=token.strip("`"))

    def function(self, name: Token, *rest: Any) -> syntax.Function:
        parameters = tuple(map(str, rest[:-1]))
        if len(set(parameters)) < len(parameters):
            raise self._at(name).error(f"the arguments of `{name}` need different names.")
        function = syntax.Function(self._at(name), str(name), parameters, rest[-1])
        for at, step in enumerate(rest[-1].steps if isinstance(rest[-1], syntax.Block) else (), len(parameters)):
            if step.name in function.local_names[:at]:
                raise step.place.error(f"`{step.name}` already has a value in `{name}`.")
            for item in step.names():
                if item.name in function.local_names[at:]:
                    raise item.place.error(f"`{item.name}` is used before `{name}` gives it a value.")
        return function

    def block(self, *items: Any) -> Expression:
        return syntax.Block(items[0].place, items[:-1], items[-1])

    def tilde(self, left: Expression, distribution: Expression) -> syntax.Tilde:
        return syntax.Tilde(self._start(left), left, distribution)

    def definition(self, left: Expression, sign: Token, value: Expression) -> syntax.Definition:
        if not isinstance(left, syntax.Name):
            raise self._start(left).error(f"only a name stands before `{sign}`. It takes the dimensions of its value.")
        return syntax.Definition(left.place, left.name, value, stored=sign == ":=")

    def increment(self, left: Expression, value: Expression) -> syntax.Target:
        if not isinstance(left, syntax.Name) or left.name != "target":
            raise self._start(left).error("only `target` stands before `+=`. A name keeps the value that it is given.")
        return syntax.Target(left.place, value)

    def binary(self, left: Expression, operator: Token, right: Expression) -> Expression:
        return self._limited(syntax.Binary(self._at(operator), str(operator), left, right))

    def negative(self, sign: Token, operand: Expression) -> Expression:
        if isinstance(operand, syntax.Number):
            return syntax.Number(self._at(sign), -operand.value)
        return self._limited(syntax.Negative(self._at(sign), operand))

    def positive(self, sign: Token, operand: Expression) -> Expression:
        return operand

    def number(self, token: Token) -> Expression:
        if math.isinf(float(token)):
            raise self._at(token).error("this number is too large.")
        return syntax.Number(self._at(token), float(token))

    def text(self, token: Token) -> Expression:
        return syntax.Text(self._at(token), token[1:-1])

    def name(self, token: Token) -> Expression:
        return syntax.NewAxis(self._at(token)) if token == "None" else syntax.Name(self._at(token), str(token))

    def call(self, function: Token, *arguments: Expression) -> Expression:
        return self._limited(syntax.Call(self._at(function), str(function), arguments))

    def keyword(self, name: Token, value: Expression) -> Expression:
        return syntax.Keyword(self._at(name), str(name), value)

    def index(self, target: Expression, *items: Expression) -> Expression:
        return self._limited(syntax.Index(target.place, target, items))

    def slice(self, start: Any, colon: Token, stop: Any, step: Any = None) -> Expression:
        return syntax.Slice(self._at(colon), start, stop, step)

    def sequence(self, bracket: Token, *items: Expression) -> Expression:
        return self._limited(syntax.List(self._at(bracket), items))
