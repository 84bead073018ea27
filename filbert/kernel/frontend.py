"""Reading kernel functions with `ast`, and inlining them into the program that is being built.

Python itself evaluates expressions and plain statements, on objects whose operators emit IR. So whatever
is known at compile time costs nothing at run time. Only control flow is interpreted here.
"""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

from filbert.core.errors import KernelError
from filbert.kernel import ir, language
from filbert.kernel.builder import current
from filbert.kernel.ir import LoopKind, Type
from filbert.kernel.values import Scalar, Sum, as_index, as_next_value, as_value, common_type

RESULT = "<result>"
NUMBERS = (Scalar, bool, int, float)


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function as kernel code. Calling it from a kernel inlines it."""
    return _inliner(function, exact=False)


def exact_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `kernel`, for arithmetic that no compiler may fuse or reorder."""
    return _inliner(function, exact=True)


def _inliner(function: Callable[..., Any], exact: bool) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def inline(*arguments: Any, **keywords: Any) -> Any:
        builder = current()
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        body, outer_names = _parse(function)
        frame = _Frame(function.__code__.co_filename, {**outer_names, **bound.arguments, RESULT: None})
        caller = builder.exact, builder.source
        builder.exact = exact
        frame.run(body, may_return=True)
        builder.exact, builder.source = caller
        return frame.names[RESULT]

    return inline


def _logical(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *items: functools.reduce(combine, map(_truth, items))


def _truth(item: Any) -> Any:
    return language.cast(item, Type.BOOL) if isinstance(item, Scalar) else bool(item)


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(condition, Scalar):
        return language.select(_truth(condition), chosen, otherwise)
    return chosen if condition else otherwise


BUILT_INS: dict[str, Any] = {
    "range": functools.partial(language.Range.of, LoopKind.SERIAL),
    "min": language.minimum,
    "max": language.maximum,
    "<And>": _logical(operator.and_),
    "<Or>": _logical(operator.or_),
    "<Not>": lambda item: _truth(item) ^ True,
    "<IfExp>": _choose,
}


class _Logic(ast.NodeTransformer):
    """Turns the operators that Python does not let a class overload into calls. None short-circuits."""

    def _call(self, name: str, node: ast.expr, *arguments: ast.expr) -> ast.expr:
        function = ast.copy_location(ast.Name(f"<{name}>", ast.Load()), node)
        return ast.copy_location(ast.Call(function, [self.visit(item) for item in arguments], []), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._call(type(node.op).__name__, node, *node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self._call("Not", node, node.operand) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._call("IfExp", node, node.test, node.body, node.orelse)


@functools.cache
def _parse(function: Callable[..., Any]) -> tuple[list[ast.stmt], dict[str, Any]]:
    """A function's statements, and the outer names that they use."""
    lines, first_line = inspect.getsourcelines(function)
    module = _Logic().visit(ast.parse("\n" * (first_line - 1) + textwrap.dedent("".join(lines))))
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    visible = {**BUILT_INS, **function.__globals__, **dict(zip(function.__code__.co_freevars, cells, strict=True))}
    body = module.body[0].body
    used = {node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return body, {name: visible[name] for name in used - set(_assigned(tuple(body))) if name in visible}


@functools.cache
def _compile(node: ast.expr | ast.stmt, filename: str) -> CodeType:
    if isinstance(node, ast.expr):
        return compile(ast.Expression(node), filename, "eval")
    return compile(ast.Module([node], []), filename, "exec")


@functools.cache
def _assigned(body: tuple[ast.AST, ...]) -> list[str]:
    names = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name))
    return list(dict.fromkeys(node.id for node in names if isinstance(node.ctx, ast.Store)))


@functools.cache
def _returns(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(statement))


class _Frame:
    """One call of a kernel function."""

    def __init__(self, filename: str, names: dict[str, Any]) -> None:
        self.filename = filename
        self.label = Path(filename).name
        self.names = names
        self.builder = current()

    def evaluate(self, node: ast.expr | ast.stmt) -> Any:
        self.builder.source = source = f"{self.label}, line {node.lineno}"
        try:
            return eval(_compile(node, self.filename), self.names)
        except (TypeError, NameError, AttributeError) as error:
            raise KernelError(f"{source}: {error}") from error

    def refuse(self, node: ast.stmt, message: str) -> KernelError:
        return KernelError(f"{self.label}, line {node.lineno}: {message}")

    def run(self, body: list[ast.stmt], may_return: bool = False) -> None:
        for position, statement in enumerate(body):
            match statement:
                case ast.Return() if may_return:
                    self.names[RESULT] = self.evaluate(statement.value) if statement.value else None
                    return
                case ast.If() if may_return and _returns(statement):
                    # What follows runs only where the branch did not return, so it moves into the branches.
                    rest = body[position + 1 :]
                    self.branch(statement.test, statement.body + rest, statement.orelse + rest, may_return)
                    return
                case ast.If():
                    self.branch(statement.test, statement.body, statement.orelse, may_return=False)
                case ast.For(orelse=[]):
                    self.for_loop(statement)
                case ast.While(orelse=[]):
                    self.while_loop(statement)
                case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Expr() | ast.Pass():
                    self.evaluate(statement)
                case ast.Return():
                    raise self.refuse(statement, "a kernel cannot return from inside a loop.")
                case _:
                    raise self.refuse(statement, f"a kernel cannot use this `{type(statement).__name__}` statement.")

    def branch(self, test: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt], may_return: bool) -> None:
        condition = self.evaluate(test)
        if not isinstance(condition, Scalar):
            self.run(then if condition else otherwise, may_return)
            return
        statement = ir.If(as_value(condition, Type.BOOL), [], [])
        before, outcomes = self.names, []
        for body, block in (then, statement.then), (otherwise, statement.otherwise):
            self.names = dict(before)
            with self.builder.inside(block):
                self.run(body, may_return)
            outcomes.append(self.names)
        self.names = self.merge(statement, *outcomes)

    def merge(self, statement: ir.If, then: dict[str, Any], otherwise: dict[str, Any]) -> dict[str, Any]:
        """Emit a branch, and give the names that hold after it. A name that only one side set is dropped."""
        names, variables = {}, {}
        for name in (name for name in then if name in otherwise):
            items = then[name], otherwise[name]
            if items[0] is items[1]:
                names[name] = items[0]
            elif all(isinstance(item, NUMBERS) for item in items):
                variable = variables[name] = self.builder.declare(as_value(0, common_type(*items)))
                for item, block in zip(items, ir.blocks(statement), strict=True):
                    with self.builder.inside(block):
                        self.builder.write(variable, as_value(item, variable.type))
            elif name == RESULT:
                raise KernelError(f"{self.builder.source}: only a number can be returned from a run-time branch.")
        self.builder.emit(statement)
        return names | self.read(variables)

    def for_loop(self, statement: ast.For) -> None:
        items = self.evaluate(statement.iter)
        if not isinstance(statement.target, ast.Name):
            raise self.refuse(statement, "a loop takes one name.")
        if not isinstance(items, language.Range):
            for item in items:
                self.names[statement.target.id] = item
                self.run(statement.body)
            return
        before, variables = dict(self.names), self.carry(statement)
        with self.builder.loop(as_index(items.start), as_index(items.stop), items.kind) as index:
            if items.kind is LoopKind.PARALLEL:
                self.names |= {name: Sum(variable) for name, variable in variables.items()}
            else:
                self.names |= self.read(variables, skip=before)
            self.names[statement.target.id] = Scalar(index)
            self.run(statement.body)
            self.write_back(statement, variables, items.kind)
        before.pop(statement.target.id, None)
        self.names = before | self.read(variables, skip=before)

    def while_loop(self, statement: ast.While) -> None:
        before, variables = dict(self.names), self.carry(statement)
        with self.builder.inside([]) as header:
            self.names |= self.read(variables, skip=before)
            condition = as_value(self.evaluate(statement.test), Type.BOOL)
            with self.builder.inside([]) as body:
                self.run(statement.body)
                self.write_back(statement, variables, LoopKind.SERIAL)
        self.builder.emit(ir.While(header, condition, body))
        self.names = before | self.read(variables, skip=before)

    def carry(self, statement: ast.For | ast.While) -> dict[str, ir.Variable]:
        """A variable for each outer name that a loop changes."""
        variables = {}
        for name in (name for name in _assigned(tuple(statement.body)) if name in self.names):
            item = self.names[name]
            if not isinstance(item, (*NUMBERS, Sum)):
                raise self.refuse(statement, f"a loop can change only numbers, and `{name}` is not one.")
            variables[name] = item.variable if isinstance(item, Sum) else self.builder.declare(as_value(item))
        return variables

    def read(self, variables: dict[str, ir.Variable], skip: dict[str, Any] | None = None) -> dict[str, Any]:
        """The variables' values, but for those that are sums in `skip`, which cannot be read yet."""
        readable = (name for name in variables if not isinstance((skip or {}).get(name), Sum))
        return {name: Scalar(self.builder.read(variables[name])) for name in readable}

    def write_back(self, statement: ast.stmt, variables: dict[str, ir.Variable], kind: LoopKind) -> None:
        for name, variable in variables.items():
            item = self.names.get(name)
            if isinstance(item, Sum):
                continue
            if kind is LoopKind.PARALLEL:
                raise self.refuse(statement, f"a parallel loop can change the outer `{name}` only with `+=`.")
            self.builder.write(variable, as_next_value(item, variable))
