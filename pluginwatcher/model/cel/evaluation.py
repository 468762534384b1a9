"""Evaluates a selector with cel-python, as far as that agrees with Kubernetes.

The library checks no types, and lets Python's meaning of an operator through. So it gets only the
functions that are listed here, and any error but a `Failure` leaves the selector undecided.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from celpy import Expression
from celpy.celtypes import BoolType, IntType, MapType, StringType
from celpy.evaluation import Activation, CELEvalError, Evaluator, base_functions

from pluginwatcher.model.cel import library
from pluginwatcher.model.cel.errors import SelectorFailed, Undecided
from pluginwatcher.model.cel.library import Failure, Quantity, Version
from pluginwatcher.model.cel.parsing import Tree, parse

_MAX_COST = 50_000
_COST_OF_A_STEP = 25
"""Each name, literal and call costs this, and the size of its value."""
_SCALARS = (BoolType, IntType, StringType)
_MACROS = ("all", "exists", "exists_one", "filter", "map")

_Function = Callable[..., Any]


class _Lacking(CELEvalError):
    """The message names what Kubernetes may have, and we do not."""


def evaluate(expression: str, driver: str, device: Mapping[str, Any]) -> bool:
    tree, activation = parse(expression), Activation()
    activation.functions = ChainMap(_FUNCTIONS)
    try:
        variables = {"device": library.device_variable(driver, device)}
        result = _Evaluator(tree, activation, [_MAX_COST]).evaluate(variables)
    except Failure as failure:
        raise SelectorFailed(failure.args[0]) from None
    except _Lacking as lacking:
        raise Undecided(f"pluginwatcher's CEL library lacks {lacking.args[0]}") from None
    except Undecided:
        raise
    except Exception:  # the library lets many of Python's errors through, such as RecursionError
        raise Undecided("pluginwatcher's CEL library cannot evaluate it") from None
    if not isinstance(result, BoolType):
        raise SelectorFailed("its result is not a bool")
    return bool(result)


class _Evaluator(Evaluator):
    """Adds `cel.bind` and a limit on the cost, and tells a missing key from other errors."""

    def __init__(self, ast: Tree, activation: Activation, budget: list[int]) -> None:
        super().__init__(ast, activation)
        self._budget = budget
        """One number, which the evaluators of the inner expressions share."""

    def sub_evaluator(self, ast: Tree) -> "_Evaluator":
        return _Evaluator(ast, self.activation, self._budget)

    def primary(self, tree: Tree) -> Any:
        value = super().primary(tree)
        self._budget[0] -= _COST_OF_A_STEP + _size(value)
        if self._budget[0] < 0:
            raise Undecided("it costs more than pluginwatcher spends on one selector")
        return value

    def member_dot(self, tree: Tree) -> Any:
        holder, name = tree.children
        return _FUNCTIONS["_[_]"](self.visit(holder), StringType(str(name)))

    def member_dot_arg(self, tree: Tree) -> Any:
        holder, name, *arguments = tree.children
        try:
            if name == "bind" and _innermost(holder).children == ["cel"]:
                variable, value, body = arguments[0].children
                bound = {str(_innermost(variable).children[0]): self.visit(value)}
                return self.sub_evaluator(body).evaluate(bound)
            if name in _FUNCTIONS or (name in _MACROS and len(arguments[0].children) == 2):
                return super().member_dot_arg(tree)
        except CELEvalError as error:  # as a value, it can still be outweighed in && and ||
            return error
        return _Lacking(f"{name}()")

    def function_eval(self, name_token: Any, exprlist: Any = None) -> Any:
        if name_token not in _FUNCTIONS:
            return _Lacking(f"{name_token}()")
        return super().function_eval(name_token, exprlist)

    def macro_has_eval(self, exprlist: Tree) -> Any:
        """The library would take an error in the field's holder for the field's absence."""
        [field] = map(_innermost, exprlist.children)
        if field.data != "member_dot":
            return Failure("has() needs a field, as in has(a.b)")
        holder, name = field.children
        return _has(self.visit(holder), str(name))


def _innermost(tree: Any) -> Any:
    """The grammar wraps each term in one node for each level of precedence."""
    while len(tree.children) == 1 and isinstance(tree.children[0], Expression):
        tree = tree.children[0]
    return tree


def _size(value: object) -> int:
    if isinstance(value, dict):
        return sum(_size(key) + _size(each) for key, each in value.items())
    if isinstance(value, list):
        return 1 + sum(map(_size, value))
    return 1 + len(value) // 16 if isinstance(value, str | bytes) else 1


def _strict(function: _Function, *types: type) -> _Function:
    """An error among the arguments is the result. With `types`, all must be of one of them."""

    def call(*arguments: Any) -> Any:
        for error in (each for each in arguments if isinstance(each, CELEvalError)):
            return error
        if types and not any(all(isinstance(each, t) for each in arguments) for t in types):
            return CELEvalError("no such overload")
        return function(*arguments)

    return call


def _index(holder: Any, key: Any) -> Any:
    if isinstance(holder, list) and isinstance(key, IntType) and int(key) >= 0:
        return holder[key]
    if not (isinstance(holder, MapType) and isinstance(key, str)):
        return CELEvalError("no such overload")
    try:
        return holder[key]
    except KeyError:
        return Failure(f"no such key: {key}")


@_strict
def _has(holder: Any, name: str) -> Any:
    if not isinstance(holder, MapType):
        return CELEvalError("no such overload")
    return BoolType(not isinstance(_index(holder, name), Failure))


def _equality(wanted: bool) -> _Function:
    """An attribute's type is known only now, and scalars of different types are just unequal."""

    def compare(left: Any, right: Any) -> Any:
        kinds = {next((t for t in _SCALARS if isinstance(v, t)), type(v)) for v in (left, right)}
        if not kinds <= {*_SCALARS, Quantity, Version}:
            return CELEvalError("no such overload")
        if wanted and len(kinds) > 1 and isinstance(left, Quantity | Version):
            return Failure(f"no such overload: a {type(left).__name__.lower()} equals only another")
        return BoolType((len(kinds) == 1 and left == right) == wanted)

    return compare


def _is_in(item: Any, holder: Any) -> Any:
    if isinstance(holder, MapType) and isinstance(item, str):
        return BoolType(item in holder)
    if isinstance(holder, list) and all(isinstance(each, _SCALARS) for each in (item, *holder)):
        return BoolType(any(type(each) is type(item) and each == item for each in holder))
    return CELEvalError("no such overload")


def _logical(name: str) -> _Function:
    """The library makes a new error of two, which would hide that both are sure."""

    def combine(left: Any, right: Any) -> Any:
        if isinstance(left, CELEvalError) and isinstance(right, CELEvalError):
            return right if isinstance(left, Failure) and not isinstance(right, Failure) else left
        return base_functions[name](left, right)

    return combine


def _ordering(name: str) -> _Function:
    of_scalars = _strict(base_functions[name], IntType, StringType)

    def compare(left: Any, right: Any) -> Any:
        if isinstance(left, Quantity | Version) or isinstance(right, Quantity | Version):
            return Failure("no such overload: compare a quantity or a version with compareTo()")
        return of_scalars(left, right)

    return _strict(compare)


def _add(left: Any, right: Any) -> Any:
    return type(left)(left + right)


def _of_the_library(names: str, *types: type) -> dict[str, _Function]:
    return {name: _strict(base_functions[name], *types) for name in names.split()}


_FUNCTIONS: dict[str, Any] = {
    **library.FUNCTIONS,
    **_of_the_library("!_", BoolType),
    **_of_the_library("-_ _-_ _*_ _/_ _%_", IntType),
    **_of_the_library("int", IntType, StringType),
    **{name: _ordering(name) for name in ("_<_", "_<=_", "_>_", "_>=_")},
    **_of_the_library("contains startsWith endsWith matches", StringType),
    **_of_the_library("size", StringType, list, dict),
    **_of_the_library("_?_:_"),
    "_+_": _strict(_add, IntType, StringType, list),
    "_==_": _strict(_equality(True)),
    "_!=_": _strict(_equality(False)),
    "_in_": _strict(_is_in),
    "_[_]": _strict(_index),
    "_&&_": _logical("_&&_"),
    "_||_": _logical("_||_"),
}
