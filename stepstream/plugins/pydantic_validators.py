"""Has pydantic run the constraints and validators at one place in an annotation.

pydantic gets the real type of a scalar. In place of a collection or a model it gets a step that
calls back into the core. It would otherwise rebuild the whole value, drop the keys that it does not
know, and run the validators of every old item again.
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import Annotated, Any, Optional

from stepstream.channels.types.from_json import from_json
from stepstream.channels.types.hints import class_of, has_fields, members
from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.registry import cached_by_class
from stepstream.channels.types.validator import FieldScope, Validator
from stepstream.plugins.pydantic_declarations import MethodMark, config_of
from stepstream.plugins.pydantic_hints import is_pydantics, real_type_of

# Marks go by the names of their classes, so that a class which has none imports nothing more.
_TAKE_RAW = frozenset(
    {
        "BeforeValidator", "GetPydanticSchema", "Json", "PlainValidator", "SkipValidation",
        "ValidateAs", "WrapValidator",
    }
)  # fmt: skip
_TRANSFORM = _TAKE_RAW | {"AfterValidator", "EncodedBytes", "EncodedStr"}
_JUDGE = frozenset(
    {
        "Ge", "Gt", "Interval", "Le", "Len", "Lt", "MaxLen", "MinLen", "MultipleOf", "Not",
        "Predicate", "AllowInfNan", "AwareDatetime", "FutureDate", "FutureDatetime",
        "NaiveDatetime", "PastDate", "PastDatetime", "PathType", "StringConstraints",
        "UrlConstraints", "UuidVersion", "_PydanticGeneralMetadata",
    }
)  # fmt: skip
_SETTINGS: dict[type, dict[str, Any]] = {
    str: {
        "str_max_length": None,
        "str_min_length": None,
        "str_strip_whitespace": False,
        "str_to_lower": False,
        "str_to_upper": False,
    },
    float: {"allow_inf_nan": True},
}
"""The settings of a class that constrain every value of a type, each with its default."""
_ALSO_HEEDED = ("coerce_numbers_to_str", "regex_engine", "use_enum_values")

_running: ContextVar[tuple[Callable[[Any], Any], FieldScope]] = ContextVar("running")
"""The arguments of the `run` that is in progress. pydantic's own context is left to the user."""


def validator_for(
    hint: Any, marks: tuple[Any, ...], owner: type | None, is_scalar: bool
) -> Validator | None:
    """The validator for those of `marks` that are pydantic's to run. None if there are none."""
    flat = list(_flattened(marks))
    run = list(filter(_is_run, flat))
    # Outside pydantic's classes, the marks of annotated-types alone do not call for pydantic.
    is_ours = owner is not None or any(_package_of(mark) == "pydantic" for mark in marks)
    is_wanted = any(is_ours or _package_of(mark) != "annotated_types" for mark in run)
    if not is_wanted and not (is_scalar and _is_constrained(hint, owner)):
        return None
    ours = [mark for mark in flat if _is_run(mark) or (is_scalar and _is_option(mark))]
    return _PydanticValidator(hint, ours, owner, is_scalar)


def _flattened(marks: Iterable[Any]) -> Iterator[Any]:
    """`marks`, with the constraints of each `Field(...)` in its place."""
    for mark in marks:
        yield from mark.metadata if _name_of(mark) == "FieldInfo" else (mark,)


def _class_of_mark(mark: Any) -> type:
    """The class of pydantic or annotated-types that `mark` is or derives from, or else its own."""
    return _known_base(mark if isinstance(mark, type) else type(mark))


@cached_by_class
def _known_base(cls: type) -> type:
    known = (c for c in cls.__mro__ if c.__module__.startswith(("pydantic.", "annotated_types")))
    return next(known, cls)


def _package_of(mark: Any) -> str:
    return _class_of_mark(mark).__module__.partition(".")[0]


def _name_of(mark: Any) -> str | None:
    is_known = _package_of(mark) in ("pydantic", "annotated_types")
    return _class_of_mark(mark).__name__ if is_known else None


def _is_custom(mark: Any) -> bool:
    """Whether `mark` is another library's, or the user's, and gives pydantic a schema."""
    return _name_of(mark) is None and hasattr(mark, "__get_pydantic_core_schema__")


def _is_option(mark: Any) -> bool:
    """Whether `mark` only says how to convert. A value of the right type has no need of it."""
    if _name_of(mark) == "_PydanticGeneralMetadata":
        return set(vars(mark)) <= {"coerce_numbers_to_str", "fail_fast", "union_mode"}
    return _name_of(mark) == "Strict"


def _is_run(mark: Any) -> bool:
    name = _name_of(mark)
    if name in _JUDGE:
        return not _is_option(mark)
    return name in _TRANSFORM or type(mark) is MethodMark or _is_custom(mark)


@cached_by_class
def _is_constraint(cls: type) -> bool:
    """Whether a class, like `AwareDatetime` or `EmailStr`, stands for some values of another."""
    if not hasattr(cls, "__get_pydantic_core_schema__") or not is_pydantics(cls):
        return False
    real = real_type_of(cls)
    return isinstance(real, type) and real is not Any


def _is_constrained(hint: Any, owner: type | None) -> bool:
    """Whether a scalar with no marks is constrained, by its class or by its owner's settings."""
    if any(isinstance(member, type) and _is_constraint(member) for member in members(hint)):
        return True
    config = config_of(owner)
    settings = (_SETTINGS.get(member, {}) for member in members(hint) if isinstance(member, type))
    return bool(config) and any(
        config.get(key, default) != default for each in settings for key, default in each.items()
    )


class _PydanticValidator(Validator):
    """Its pydantic validator is built on first use, since that takes about a millisecond."""

    def __init__(self, hint: Any, marks: list[Any], owner: type | None, is_scalar: bool) -> None:
        self._hint, self._marks, self._owner, self._is_scalar = hint, marks, owner, is_scalar
        self._by_field: dict[str, Any] = {}
        self._converters: dict[int, tuple[Any, Validator]] = {}
        modes = {mark.mode for mark in marks if type(mark) is MethodMark}
        names = set(map(_name_of, marks))
        self.takes_raw = bool(modes - {"after"} or names & _TAKE_RAW or any(map(_is_custom, marks)))
        self.transforms = bool(self.takes_raw or modes or names & _TRANSFORM)

    @cached_property
    def _config(self) -> Any:
        heeded = (*_ALSO_HEEDED, *(key for settings in _SETTINGS.values() for key in settings))
        config = config_of(self._owner)
        return {key: config[key] for key in heeded if key in config}

    @cached_property
    def _schema(self) -> Any:
        import pydantic

        hint: Any = self._hint
        if not self._is_scalar:
            step: Any = Annotated[Any, pydantic.AfterValidator(_call_inner)]
            hint = Optional[step] if type(None) in members(hint) else step  # noqa: UP045
        marks = [
            getattr(pydantic, f"{mark.mode.title()}Validator")(mark.function)
            if type(mark) is MethodMark
            else mark
            for mark in self._marks
        ]
        annotated: Any = Annotated[(hint, *marks)] if marks else hint
        config = (
            None
            if not marks and _is_model(hint)
            else self._config | {"arbitrary_types_allowed": True}
        )
        return pydantic.TypeAdapter(annotated, config=config).core_schema

    @cached_property
    def _takes_info(self) -> bool:
        return _has_info_argument(self._schema)

    def reads_siblings(self) -> bool:
        return self.transforms and self._takes_info

    def _validator_of(self, name: str) -> Any:
        """A model with the one field `name`. Assigning to it gives `info` its data and its name."""
        if name not in self._by_field:
            from pydantic_core import SchemaValidator, core_schema

            schema = core_schema.with_default_schema(self._schema, default_factory=_field_default)
            fields = {name: core_schema.model_field(schema)}
            model = core_schema.model_fields_schema(fields, extra_behavior="allow")
            self._by_field[name] = SchemaValidator(model, self._config)
        return self._by_field[name]

    def run(self, value: Any, inner: Callable[[Any], Any], scope: FieldScope) -> Any:
        from pydantic_core import ValidationError

        data = scope.siblings() if self.reads_siblings() else {}
        token = _running.set((inner, scope))
        try:
            fields, _, _ = self._validator_of(scope.name).validate_assignment(
                data, scope.name, value
            )
        except ValidationError as error:
            raise _first_fault(error) from None
        finally:
            _running.reset(token)
        return fields[scope.name]

    def convert(self, hint: Any, value: Any, is_json: bool) -> Any:
        if is_json and _is_model(hint):
            try:
                return from_json(hint, value, "", state=self._owner or object)
            except ValueError as error:
                raise Misfit(str(error).__str__, not isinstance(value, dict)) from None
        if id(hint) not in self._converters:
            self._converters[id(hint)] = (hint, _PydanticValidator(hint, [], self._owner, True))
        return self._converters[id(hint)][1].run(value, _call_inner, FieldScope(""))


def _is_model(hint: Any) -> bool:
    cls = class_of(hint)
    return cls is not None and has_fields(cls)


def _call_inner(value: Any) -> Any:
    return _running.get()[0](value)


def _field_default() -> Any:
    """What pydantic asks for when a validator raises `PydanticUseDefault`."""
    default = _running.get()[1].default
    if default is None:
        raise ValueError("there is no default to use")
    return default()


def _has_info_argument(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get("type") == "with-info" or _has_info_argument(list(schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_info_argument, schema))


def _first_fault(error: Any) -> Misfit:
    """pydantic's words for the first fault. They leave out the value, which may be huge."""
    first = error.errors(include_url=False, include_input=False)[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, Misfit):  # the core's own, on its way out through pydantic
        return cause
    message = str(cause) if isinstance(cause, Exception) and str(cause) else first["msg"]
    return Misfit(f": {message}".__str__, first["type"].endswith(("_type", "_parsing")))
