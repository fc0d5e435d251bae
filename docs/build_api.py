"""Write api.md, beside this file, from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
TOPICS = {
    "rlcore": "models",
    "rlcore.dp": "criteria",
    "rlcore.td": "td",
    "rlcore.bandits": "bandits",
    "rlcore.indices": "indices",
    "rlcore.bounds": "bounds",
    "rlcore.problems": "problems",
    "rlcore.plot": "plots",
}
HEAD = f"""# API reference

Built from the docstrings by `docs/build_api.py`. `help(name)` has the parameters, the attributes
and an example. `rlcore.__version__` is the release; [`save`](storage.md) is not listed again for
each class that has it.

{" · ".join(f"[{module}](#{module.replace('.', '')})" for module in TOPICS)}
"""


def exported(module: str) -> dict[str, Any]:
    """A module's public classes and functions."""
    package = import_module(module)
    found = {name: getattr(package, name) for name in sorted(package.__all__)}
    return {name: item for name, item in found.items() if not inspect.ismodule(item)}


def attributes(item: Any) -> list[str]:
    """The names in the Attributes section of a docstring."""
    section = re.search(
        r"^Attributes\n-+\n(.*?)(\n\n|\Z)", inspect.cleandoc(item.__doc__), re.M | re.S
    )
    heads = re.findall(r"^\w[\w, ]*", section[1], re.M) if section else []
    return [name for head in heads for name in re.findall(r"\w+", head)]


def members(cls: type, siblings: list[Any]) -> Iterator[tuple[str, Any]]:
    """Public methods and properties, less those that a public base or the docstring lists."""
    listed = {"save", *attributes(cls), *getattr(cls, "_fields", ())}
    listed.update(name for base in cls.__mro__[1:] if base in siblings for name in dir(base))
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rlcore")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    for name in sorted(names - listed):
        member = inspect.getattr_static(cls, name)
        if hasattr(member, "__get__") and not inspect.ismemberdescriptor(member):
            yield name, getattr(cls, name)


def call(name: str, item: Any) -> str:
    """The name with its parameters, without their types. Nobody calls an error or a result."""
    is_error = inspect.isclass(item) and issubclass(item, Exception)
    is_result = attributes(item) and "Parameters\n" not in item.__doc__
    if is_error or is_result or not callable(item):
        return name
    parameters = inspect.signature(item).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def entry(name: str, item: Any) -> str:
    # A dataclass or a named tuple with no docstring is given its signature as one.
    if not item.__doc__ or re.fullmatch(rf"{name}\(.*\)", item.__doc__):
        raise ValueError(f"{name} has no docstring")
    summary = " ".join(item.__doc__.split("\n\n")[0].split()).replace("``", "`")
    if names := attributes(item):
        summary += f" It has {', '.join(f'`{name}`' for name in names)}."
    return f"- `{call(name, item)}`: {summary}"


def build() -> str:
    lines = [HEAD]
    for module, topic in TOPICS.items():
        lines += [f"## {module}\n", f"[The guide]({topic}.md)\n"]
        items = exported(module)
        for name, item in items.items():
            lines.append(entry(name, item))
            if inspect.isclass(item):
                lines += [f"  {entry(*member)}" for member in members(item, list(items.values()))]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
