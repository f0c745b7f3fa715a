"""`TypePlugin`: how a library's classes are checked, stored, copied and shown."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from stepstream.channels.types.shape import Shape
from stepstream.channels.types.validator import Declarations, Validator
from stepstream.control import Codec


class JsonKeys(NamedTuple):
    """The keys of the JSON object for a model.

    Attributes:
        written: The key of each field, by its name. A field that JSON leaves out has none.
        read: The name of the field for each key that is taken.
        computed: The keys that are written, but are passed over when they come back.
        custom: The fields whose JSON is not simply that of their value, as with a serializer.
    """

    written: Mapping[str, str]
    read: Mapping[str, str]
    computed: frozenset[str] = frozenset()
    custom: frozenset[str] = frozenset()


class TypePlugin:
    """Says what a library's classes mean. Subclass it, and pass it to `register_plugin`.

    Every method is optional, and by default leaves the matter to stepstream's own rules. The
    methods from `shape` to `json_schema` are called only for a class that the plugin `owns`. The
    others are called on every plugin. Any of them may be called from any thread.

    Example:
        ```python
        class AddressPlugin(TypePlugin):
            def owns(self, cls):
                return cls is IPv4Address

            def codecs(self):
                return [Codec(IPv4Address, str, IPv4Address)]

            def to_json(self, value):
                return str(value)

        register_plugin(AddressPlugin())
        ```
    """

    def owns(self, cls: type) -> bool:
        """Say whether a class is this plugin's. The answer is cached.

        Args:
            cls: Any class that an annotation names or a value has.

        Returns:
            True to be asked about the class. Of several owners, the last registered is asked.
        """
        return False

    def shape(self, cls: type) -> Shape | None:
        """Say how instances are taken apart, so that they can be copied, compared and stored.

        Args:
            cls: A class that this plugin owns.

        Returns:
            Its shape, or None. An object that has no shape is passed around by reference.
        """
        return None

    def field_hints(self, cls: type, scope: Mapping[str, Any]) -> dict[str, Any] | None:
        """Give the types against which the fields of a model are checked.

        Args:
            cls: A class that this plugin owns, and whose shape has fields.
            scope: Names that annotations in text may use, besides those of the class's module.

        Returns:
            The annotation of each field, or None to have the class's own annotations read.

        Raises:
            NameError: An annotation uses a name that is not defined.
        """
        return None

    def accepts_field(self, model: Any, name: str, value: Any) -> bool:
        """Overrule the check of a field whose value does not fit its annotation.

        Args:
            model: An instance of a class that this plugin owns. It must not be changed.
            name: The field.
            value: What the field holds.

        Returns:
            True if the library allows that value all the same.
        """
        return False

    def checked_as(self, cls: type) -> Any:
        """Name the type that values really have, where an annotation's class only stands for it.

        Args:
            cls: A class that this plugin owns.

        Returns:
            An annotation to check values against, or None for `cls` itself. For a model, the class
            whose instances fit if their fields do, such as `Page` for `Page[Row]`.
        """
        return None

    def accepts(self, cls: type, value: Any) -> bool:
        """Overrule the check of a value that is no instance of its annotation's class.

        Args:
            cls: A class that this plugin owns, and that has no fields.
            value: The value.

        Returns:
            True if the library allows that value all the same.
        """
        return False

    def from_json(self, cls: type, data: Any) -> Any:
        """Make a value from JSON, such as an HTTP client's input or a tool's arguments.

        Args:
            cls: A class that this plugin owns.
            data: Parsed JSON of any kind, which may come from anyone.

        Returns:
            An instance of `cls`, or `NotImplemented` to leave the work to stepstream.

        Raises:
            ValueError: `data` does not fit. The sender sees the text, after the value's path.
        """
        return NotImplemented

    def to_json(self, value: Any) -> Any:
        """Give what stands for a value in JSON. msgspec writes the types it knows without asking.

        Args:
            value: An instance of a class that this plugin owns.

        Returns:
            A simpler value, whose parts are converted in their turn, or `NotImplemented`.
        """
        return NotImplemented

    def to_tool_result(self, value: Any) -> Any:
        """Give what a model reads when a tool returns a value. By default that is `to_json`.

        Args:
            value: An instance of a class that this plugin owns.

        Returns:
            A simpler value, or `NotImplemented` to have the model read `str(value)`.
        """
        return self.to_json(value)

    def json_keys(self, cls: type, state: type | None = None) -> JsonKeys | None:
        """Say which keys the fields of a model have in JSON.

        Args:
            cls: A class with fields. This plugin owns it, or else owns `state`.
            state: The state class in one of whose fields `cls` is read, since its settings may
                rename the fields of a plain dataclass or a TypedDict.

        Returns:
            The keys, or None if they are the fields' names.
        """
        return None

    def unmask(self, value: Any) -> Any:
        """Give what `to_json` would, if it hid nothing. No client or model ever sees this.

        It is how a mask that a client sends back is told from a value, and replaced by that.

        Args:
            value: An instance of a class that this plugin owns.

        Returns:
            A simpler value whose JSON `from_json` takes, or `NotImplemented`.
        """
        return self.to_json(value)

    def keep_hidden(self, old: Any, new: Any) -> Any:
        """Give a value that a client has edited the parts that its JSON did not show.

        Args:
            old: The model, or other value with a shape, that was shown. It must not be changed.
            new: The value of the same class that was made from the client's JSON.

        Returns:
            `new`, or a copy of it with the hidden parts of `old`.
        """
        return new

    def json_schema(self, cls: type) -> dict[str, Any] | None:
        """Describe the JSON that `from_json` takes, wherever an annotation names the class.

        Args:
            cls: A class that this plugin owns.

        Returns:
            A JSON Schema with no references, or None.
        """
        return None

    def reader(
        self, hint: Any, marks: tuple[Any, ...], state: type | None
    ) -> Callable[[Any], Any] | None:
        """Take over the conversion from JSON for a whole annotation, with its arguments and marks.

        Args:
            hint: Any annotation, or part of one, without `Annotated`.
            marks: What `Annotated` adds to it. Empty in a state's field, since constraints and
                validators run when the field is written.
            state: The state class, if the annotation is in one of its fields.

        Returns:
            A function of parsed JSON that raises ValueError as `from_json` does, or None. The JSON
            may have floats of a subclass, which `plain_json` replaces.
        """
        return None

    def serializer(self, hint: Any, marks: tuple[Any, ...]) -> Callable[[Any], Any] | None:
        """Say how marks change a value's JSON, in a field of a class that no plugin owns.

        Args:
            hint: The annotation of such a field, or part of one, without `Annotated`.
            marks: What `Annotated` adds to it, of any library.

        Returns:
            A function that gives a simpler value, or `msgspec.UNSET` to leave the field out. None
            if the marks change nothing. It should be cheap to make.
        """
        return None

    def annotation_schema(self, hint: Any, marks: tuple[Any, ...]) -> dict[str, Any] | None:
        """Describe a whole annotation, for a library that has its own generator of schemas.

        Args:
            hint: Any annotation, or part of one, without `Annotated`.
            marks: What `Annotated` adds to it.

        Returns:
            A JSON Schema, which may have `$defs`, or None.
        """
        return None

    def codecs(self) -> Iterable[Codec[Any]]:
        """Say how to store the classes that have no shape.

        Returns:
            Codecs that every graph has. One in `compile(types=...)` takes precedence.
        """
        return ()

    def stored_classes(self) -> Iterable[type]:
        """List the classes that a graph may store though none of its annotations names them.

        Returns:
            Classes that have a shape, or are subclasses of `str`, `bytes`, `int` or `float`.
        """
        return ()

    def stored_as(self, cls: type) -> type:
        """Name the class whose codec stores a class that the library has made up as it runs.

        Args:
            cls: A class that this plugin owns, and that has neither a shape nor a codec.

        Returns:
            One of the classes in `codecs`, or `cls` if it cannot be stored.
        """
        return cls

    def generated_fields(self, cls: type) -> Iterable[str]:
        """Name the fields that are made up afresh for each instance, such as a random id.

        Args:
            cls: Any stored class.

        Returns:
            The fields to pass over when deciding whether a task that runs again repeats a call.
        """
        return ()

    def declarations(self, cls: type) -> Declarations | None:
        """Say which validators a class declares outside its annotations, such as in methods.

        Args:
            cls: Any class with fields that is a state, or that a state's annotations name.

        Returns:
            Its declarations, or None if it has nothing to do with this plugin's library.
        """
        return None

    def validator(
        self, hint: Any, marks: tuple[Any, ...], owner: type | None, is_scalar: bool
    ) -> Validator | None:
        """Give what runs the library's constraints and validators at one place in an annotation.

        Args:
            hint: The bare type at that place.
            marks: What `Annotated` and `declarations` have put on it, of any library, in order.
            owner: The nearest class above it that has `declarations`, if there is one.
            is_scalar: Whether the type has no parts. If it has, the validator leaves them, and the
                type itself, to the `inner` function that it is run with.

        Returns:
            The validator, or None if the library has nothing to run here. It should be cheap to
            make, since it may be asked for often and never run.
        """
        return None

    def reducer_for(self, function: object) -> Callable[[Any, Any], Any] | None:
        """Replace one of the library's reducer functions with a quicker equivalent.

        Args:
            function: The reducer in any field's annotation.

        Returns:
            The reducer to use in its place, or None.
        """
        return None

    def adapt(self, value: Any, cls: type) -> Any:
        """Turn one of the library's objects into stepstream's own class for the same thing.

        Args:
            value: Anything that was given where a `cls` is wanted.
            cls: `stepstream.llm.Message`, `Tool` or `ChatModel`, or for a node, `ForeignGraph`.

        Returns:
            An instance of `cls`, or None if `value` is not the library's.
        """
        return None

    def around_run(self, thread: str | None, callbacks: Any) -> AbstractContextManager[Any] | None:
        """Make a run known to the library's code below it, as by setting a context variable.

        This is asked only of a run that has a thread or callbacks.

        Args:
            thread: The id of the run's thread, if it has one.
            callbacks: The run's `callbacks` option, or None.

        Returns:
            A context manager within which the run takes place, or None.
        """
        return None

    def advice(self, cls: type) -> str | None:
        """Explain a class that is easily used by mistake.

        Args:
            cls: The class of a value that an error is about, or of a mark in `Annotated`.

        Returns:
            Words for the error to show after the class's name, or None. A state field may not be
            marked with a class that has advice.
        """
        return None
