"""Writes the key tables of `docs/configuration.md` from the `#:` comments of the config sections.

python -m tools.key_tables
"""

import inspect
import re
import typing
from collections.abc import Iterator
from pathlib import Path

import msgspec

from comap_jax import methods
from comap_jax.schema import FitConfig, Key, MethodConfig, Section, SharedConfig

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
MARKER = "<!-- tools/key_tables.py -->"


def comment(section: type[Section], field: str) -> str:
    """Returns the `#:` comment beside or above a field, in the nearest class that declares it."""
    owner = next(base for base in section.__mro__ if field in inspect.get_annotations(base))
    beside, above = rf"^    {field}: .*  #: (.+)", rf"^    #: (.+)\n    {field}: "
    if not (found := re.search(f"{beside}|{above}", inspect.getsource(owner), re.MULTILINE)):
        raise ValueError(f"{owner.__name__}.{field} has no `#:` comment.")
    return found[1] or found[2]


def rows(section: Section, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields each key with its table row. The three keys of a plain `FitConfig` share one."""
    if type(section) is FitConfig:
        defaults = ", ".join(map(str, msgspec.structs.astuple(section)))
        yield f"{prefix}*", f"|`{prefix}*` |{defaults} ||"
        return
    for field in msgspec.structs.fields(section):
        name, default = prefix + field.name, getattr(section, field.name)
        if isinstance(default, Section):
            yield from rows(default, f"{name}.")
            continue
        marks, meaning = Key(field.type, default).marks, comment(type(section), field.name)
        for choices in (mark for mark in marks if typing.get_origin(mark) is typing.Literal):
            others = " or ".join(f"`{x}`" for x in typing.get_args(choices) if x != default)
            meaning += f". May be {others}"
        shown = ",".join(default) if isinstance(default, tuple) else default
        yield name, f"|`{name}`{'†' * ('runtime' in marks)} |`{shown}` |{meaning}|"


def tables() -> str:
    """Returns a table of the shared keys, one of COMAP's, and one of all other methods'."""
    main = MethodConfig().name
    groups = {"Shared keys": dict(rows(SharedConfig())), "COMAP's keys": {}, "Other keys": {}}
    for method in main, *methods.names():
        group = groups["COMAP's keys" if method == main else "Other keys"]
        for name, section in methods.load(method).all_sections():
            known = {key for each in groups.values() for key in each}
            group |= {key: row for key, row in rows(section(), f"{name}.") if key not in known}
    return "\n".join(
        f"### {title}\n\n|Key |Default |Meaning|\n|---|---|---|\n"
        + "".join(f"{group[key]}\n" for key in _by_section(list(group)))
        for title, group in groups.items()
    )


def _by_section(keys: list[str]) -> list[str]:
    sections = [key.partition(".")[0] for key in keys]
    return sorted(keys, key=lambda key: sections.index(key.partition(".")[0]))


def updated(page: str) -> str:
    """Returns the page with fresh tables after its marker."""
    return f"{page[: page.index(MARKER)]}{MARKER}\n\n{tables()}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
