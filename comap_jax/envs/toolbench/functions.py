"""APIs as the functions that an agent is offered, under the benchmark's rules for names."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from comap_jax.envs.toolbench.calls import Call

NAME_LENGTH = 64
_DESCRIPTION_LENGTH = 256
_RESERVED = "from", "class", "return", "false", "true", "id", "and"
_TYPES = {"NUMBER": "integer", "BOOLEAN": "boolean"}
_BLANKS = {"integer": 1, "boolean": True}
LEAD_IN = re.compile(
    r'This is the subfunction for tool "(?P<tool>.*?)", you can use this tool\.'
    r'(?:The description of this function is: "(?P<description>.*)")?',
    re.DOTALL,
)


class Parameter(msgspec.Struct):
    """One argument of an API, as the benchmark's files describe it."""

    name: str
    type: str | None = None
    description: str | None = None
    default: Any = ""


class Api(msgspec.Struct):
    """An API's record in a query."""

    category_name: str
    tool_name: str
    api_name: str
    api_description: str | None = None
    required_parameters: list[Parameter] = []
    optional_parameters: list[Parameter] = []
    template_response: Any = None


@dataclasses.dataclass(frozen=True)
class Function:
    """What the agent is shown, and the names that the cache and the server know it by."""

    schema: dict[str, Any]
    tool: str
    api: str
    category: str | None
    """None if it is not known: a solution tree does not say."""
    template: Any = None
    """The shape of its replies."""

    @property
    def name(self) -> str:
        return self.schema["name"]

    @property
    def parameters(self) -> dict[str, Any]:
        return self.schema["parameters"]["properties"]

    @property
    def required(self) -> list[str]:
        return self.schema["parameters"]["required"]

    def is_valid(self, call: Call) -> bool:
        """Whether the call gives every required argument."""
        return call.arguments is not None and call.arguments.keys() >= set(self.required)

    def example(self) -> Call:
        """A call with the documentation's example of each required argument."""
        given = {name: self.parameters.get(name, {}) for name in self.required}
        return Call(self.name, {name: _example(spec) for name, spec in given.items()})


def standard(name: str) -> str:
    name = re.sub(r"[^a-zA-Z0-9^\u4e00-\u9fa5]+", "_", name).strip("_").lower()
    return f"get_{name}" if name[:1].isdigit() else name


def identifier(name: str) -> str:
    """The standard name of an API or a parameter."""
    name = standard(name)
    return f"is_{name}" if name in _RESERVED else name


def standard_category(name: str) -> str:
    return re.sub("[ ,/]", "_", name).replace("__", "_")


def function_name(tool: str, api: str) -> str:
    return f"{identifier(api)}_for_{standard(tool)}"[-NAME_LENGTH:]


def from_record(record: Api) -> Function:
    tool, name = standard(record.tool_name), function_name(record.tool_name, record.api_name)
    description = f'This is the subfunction for tool "{tool}", you can use this tool.'
    if own := (record.api_description or "").strip():
        own = own.replace(record.api_name, name)[:_DESCRIPTION_LENGTH]
        description += f'The description of this function is: "{own}"'
    required = record.required_parameters
    optional = record.optional_parameters if required else []  # As the official runner has it.
    parameters = {
        "type": "object",
        "properties": {identifier(p.name): _property(p) for p in required + optional},
        "required": [identifier(p.name) for p in required],
        "optional": [identifier(p.name) for p in optional],
    }
    schema = {"name": name, "description": description, "parameters": parameters}
    category = standard_category(record.category_name)
    return Function(schema, tool, identifier(record.api_name), category, record.template_response)


def find(functions: Sequence[Function], name: str) -> Function | None:
    """Returns the function of this name, or else the first whose name ends in it.

    Of two whose names were cut to the same, the official runner calls the last.
    """
    by_name = {function.name: function for function in functions}
    endings = (function for whole, function in by_name.items() if name and whole.endswith(name))
    return by_name.get(name) or next(endings, None)


def _property(parameter: Parameter) -> dict[str, Any]:
    spec = {
        "type": _TYPES.get(parameter.type or "", "string"),
        "description": (parameter.description or "")[:_DESCRIPTION_LENGTH],
    }
    return spec if parameter.default == "" else spec | {"example_value": parameter.default}


def _example(spec: dict[str, Any]) -> Any:
    return spec.get("example_value", _BLANKS.get(spec.get("type", ""), ""))
