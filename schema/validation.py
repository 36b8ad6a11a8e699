"""The base of the config's models, and pydantic's failures as diagnostics."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError

from mj.schema.diagnostics import Diagnostic, Fault, Rule, suggest
from mj.schema.documents import Source, place_in
from mj.schema.values import ABSENT, Key, Location, dotted, lookup

_TYPE_NAMES = {
    "string_type": 'a string, in "quotes"',
    "bool_type": "true or false, without quotes",
    "int_type": "a whole number, without quotes",
    "list_type": "an array, in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
}


class Model(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, defer_build=True, protected_namespaces=()
    )


def invalid(problem: str, remedy: str, key: str = "") -> PydanticCustomError:
    """For a validator to raise. `key` points a table's validator at one of its keys."""
    return PydanticCustomError("mj", "", {"problem": problem, "remedy": remedy, "key": key})


def must(holds: Callable[[Any], object], problem: str, remedy: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise invalid(problem, remedy)
        return value

    return AfterValidator(check)


def must_match(pattern: str, problem: str, remedy: str) -> AfterValidator:
    """The pattern is compiled only for a config that has such a value."""
    return must(lambda text: re.fullmatch(pattern, text), problem, remedy)


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name)) and name not in (".", "..")


ID_REMEDY = "Use 1 to 64 ASCII letters, digits, `.`, `_` or `-`."
Text = Annotated[
    str,
    must(str.strip, "is blank", "Give it a value, or remove it."),
    must(lambda text: "\0" not in text, "holds a NUL character", "Remove the character."),
]
Word = Annotated[Text, must(lambda text: text.split() == [text], "holds a space", "Remove it.")]


class Invalid(Fault):
    """`keys` are the table's own keys that are at fault."""

    def __init__(self, diagnostics: Iterable[Diagnostic], keys: set[str | int]) -> None:
        super().__init__(*dict.fromkeys(diagnostics))
        self.keys = keys


def validate[M: Model](model: type[M], value: Any, at: Key, layers: Sequence[Source]) -> M:
    """`value`, which lies at `at` in the config, as a `model`."""
    try:
        return model.model_validate(value)
    except ValidationError as failure:
        found = (_translate(error, model, value, at, layers) for error in failure.errors())
        keys = {(*e["loc"], e.get("ctx", {}).get("key", ""))[0] for e in failure.errors()}
        raise Invalid(found, keys) from None


def salvage[M: Model](
    model: type[M], table: Any, at: Key, layers: Sequence[Source]
) -> tuple[M | None, list[Diagnostic]]:
    """What is left of a table without its bad keys, so that the faults behind them show too."""
    found: list[Diagnostic] = []
    dropped: set[str | int] = set()
    while True:
        try:
            return validate(model, table, at, layers), found
        except Invalid as failure:
            if not dropped & failure.keys:
                found += failure.diagnostics
            if not isinstance(table, dict) or not failure.keys <= table.keys():
                return None, found
            dropped |= failure.keys
            table = {key: value for key, value in table.items() if key not in dropped}


def _translate(
    error: ErrorDetails, model: type[Model], value: Any, at: Key, layers: Sequence[Source]
) -> Diagnostic:
    # pydantic's locations also hold the names of union members, which no file has.
    inner: Location = ()
    for part in error["loc"]:
        if lookup(value, *inner, part, default=ABSENT) is not ABSENT:
            inner = (*inner, part)
    context, kind = error.get("ctx", {}), error["type"]
    key = (*at, *inner, *([context["key"]] if context.get("key") else []))
    name, rule = f"`{dotted(key)}`", Rule.INVALID_VALUE
    if kind == "mj":
        cause, remedy = f"{name} {context['problem']}", context["remedy"]
    elif kind == "extra_forbidden":
        rule, cause = Rule.UNKNOWN_KEY, f"{name} is not a key that mj knows"
        remedy = suggest(str(key[-1]), _field_names(model, inner[:-1]))
    elif kind == "missing":
        rule, cause = Rule.MISSING_KEY, f"{name} has no `{error['loc'][-1]}`"
        remedy = f"Add `{error['loc'][-1]}` to the table."
    elif kind == "literal_error":
        cause = f"{name} is not one of the allowed values"
        remedy = suggest(str(error["input"]), re.findall(r"'(.*?)'", context["expected"]))
    elif kind in _TYPE_NAMES:
        cause, remedy = f"{name} has the wrong type", f"Make it {_TYPE_NAMES[kind]}."
    else:
        cause, remedy = f"{name} is out of range", error["msg"].replace("Input", "It") + "."
    return Diagnostic(rule, cause, remedy, place_in(layers, key))


def _field_names(model: type[Model], key: Location) -> list[str]:
    for part in key:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[Model] | None:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
