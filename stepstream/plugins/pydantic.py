"""The type plugin for pydantic's models. Where pydantic has a rule, pydantic applies it."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from stepstream.channels.types.plugin import TypePlugin
from stepstream.channels.types.shape import Shape
from stepstream.channels.types.validator import Declarations, Validator
from stepstream.control import Codec
from stepstream.plugins.pydantic_shape import PydanticShape


class PydanticPlugin(TypePlugin):
    """Owns every subclass of `pydantic.BaseModel`."""

    def owns(self, cls: type) -> bool:
        # `import pydantic` does not load `BaseModel` yet, and asking for it here would.
        return hasattr(cls, "__pydantic_fields_set__")

    def shape(self, cls: type) -> Shape:
        return PydanticShape(cls)

    def field_hints(self, cls: Any, scope: Mapping[str, Any]) -> dict[str, Any]:
        if not cls.__pydantic_complete__:  # or a field would lose its reducer and its type
            cls.model_rebuild(_types_namespace=dict(scope))
        # `Annotated` needs at least one item of metadata, hence the None.
        return {
            name: Annotated[(field.annotation, *field.metadata, None)]
            for name, field in cls.model_fields.items()
        }

    def accepts_field(self, model: Any, name: str, value: Any) -> bool:
        """A validator may give a field a value of another type, so pydantic has the last word."""
        probe = model.model_copy()
        try:
            type(model).__pydantic_validator__.validate_assignment(probe, name, value)
        except ValueError:
            return bool(model.model_config.get("frozen"))  # it refuses every assignment
        return type(getattr(probe, name)) is type(value)

    def from_json(self, cls: type, data: Any) -> Any:
        from stepstream.plugins.pydantic_json import model_from_json  # most programs never need it

        return model_from_json(cls, data)

    def to_json(self, value: Any) -> dict[str, Any]:
        fields = type(value).model_fields
        return {
            name: item for name, item in value if name not in fields or not fields[name].exclude
        }

    def to_tool_result(self, value: Any) -> Any:
        return value.model_dump(mode="json")

    def annotation_schema(self, hint: Any) -> dict[str, Any] | None:
        from pydantic import TypeAdapter

        try:
            return TypeAdapter(hint).json_schema()
        except Exception:  # pydantic has several ways to say that a type has no schema
            return None

    def declarations(self, cls: type) -> Declarations | None:
        from stepstream.plugins.pydantic_declarations import declarations_of

        return declarations_of(cls)

    def validator(
        self, hint: Any, marks: tuple[Any, ...], owner: type | None, is_scalar: bool
    ) -> Validator | None:
        from stepstream.plugins.pydantic_validators import validator_for

        return validator_for(hint, marks, owner, is_scalar)

    def generated_fields(self, cls: type) -> Iterable[str]:
        """Whether a field was set or took its default is no part of what a model means."""
        return ("$set",) if self.owns(cls) else ()

    def codecs(self) -> Iterable[Codec[Any]]:
        from stepstream.plugins.pydantic_values import value_codecs  # it imports all of pydantic

        return value_codecs()

    def stored_classes(self) -> Iterable[type]:
        from pydantic import ByteSize

        return [ByteSize]
