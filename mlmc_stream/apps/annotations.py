"""What a type annotation says of the values that a document may give for it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict


def resolve(annotation: Any, owner: Callable[..., Any]) -> Any:
    """Evaluate one annotation of a function or class; Any if it is absent or has no value."""
    if annotation is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(owner, "func", owner))
    names = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or inspect)
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, flattened, without None and without metadata."""
    if hasattr(annotation, "__value__"):  # An alias from a `type` statement, as NDArray may be.
        return alternatives(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [leaf for member in get_args(annotation) for leaf in alternatives(member)]
    return [] if annotation is type(None) else [annotation]


def literals(choices: list[Any]) -> list[Any]:
    return [word for kind in choices if get_origin(kind) is Literal for word in get_args(kind)]


def is_kind(annotation: Any, kind: type) -> bool:
    """Whether the annotation is this class or a subclass, with or without type arguments."""
    origin = get_origin(annotation) or annotation
    return isinstance(origin, type) and issubclass(origin, kind)


def table_keys(annotation: Any) -> tuple[dict[str, Any], Any] | None:
    """For a table, the type of each named key and that of other keys (None if it takes none)."""
    if is_typeddict(annotation):
        return get_type_hints(annotation), None
    if is_kind(annotation, BaseModel):
        named = {
            field.alias or name: field.annotation for name, field in annotation.model_fields.items()
        }
        return named, Any if annotation.model_config.get("extra") == "allow" else None
    if isinstance(annotation, type) and is_dataclass(annotation):
        return {field.name: resolve(field.type, annotation) for field in fields(annotation)}, None
    if is_kind(annotation, Mapping):
        return {}, (get_args(annotation) or [Any])[-1]
    return None


def item_type(annotation: Any, index: int) -> Any:
    """The type of one item of a list, set or tuple."""
    arguments = get_args(annotation)
    if is_kind(annotation, tuple) and ... not in arguments:
        return arguments[index] if index < len(arguments) else Any
    return arguments[0] if arguments else Any
