"""Write reference.md from the commands' help and the Google-style docstrings of the package's public names.

python docs/write_reference.py
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import typer

import keras_msf as msf
from keras_msf.cli.main import app

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Every command, function, class and layer. This page is generated from the source by `make reference`.

- Sizes are (width, height), and array shapes are [batch, height, width, channels].
- Invalid input ends a command with a short message and exit status 2. In Python it raises `msf.InputError`.
- [Concepts](concepts.md) defines the terms, and says [what `MODEL` may be](concepts.md#what-model-may-be).
- The examples assume `import keras_msf as msf`, `import numpy as np` and `import keras`. In them, `records` holds 12
  rendered rooms at 64x48, prepared from the folder `rooms` into the folder `records`. `model` is a small RGB-D network
  for their classes, and `rgb` (uint8) and `depth` (float32 metres) are one frame.
"""
# Each section, and the packages whose public names it lists.
SECTIONS = {
    "Data": ("data", "reports"),
    "Networks": ("models",),
    "Training": ("training", "objectives"),
    "Evaluation, export and inference": ("evaluation", "export", "runtime", "sources"),
    "Common types": ("core",),
    "Layers": ("layers",),
}
_HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Examples?):\n((?:(?: .*)?\n)*)", re.MULTILINE)
_TITLES = {"Args": "Arguments"}


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def prose(text: str) -> str:
    """Escape what Markdown would take for a tag or for emphasis, outside code spans."""
    return re.sub(r"(`+).*?\1|([<*])", lambda match: f"\\{match[2]}" if match[2] else match[0], text, flags=re.DOTALL)


def command_entry(name: str, command: Any) -> str:
    usage, rows = ["msf", name], []
    for parameter in command.params:
        is_option = parameter.opts[0].startswith("--")
        shown = parameter.opts[0] if is_option else parameter.metavar
        if is_option and not parameter.is_flag:
            shown += f" {parameter.metavar or parameter.name.split('_')[-1].upper()}"
        if parameter.required:
            usage.append(shown)
        has_default = not (parameter.required or parameter.default is None or parameter.default is False)
        default = f" Default: `{parameter.default}`." if has_default else ""
        rows.append(f"| `{shown}` | {prose(parameter.help)}{default} |".replace("\n", " "))
    if not all(parameter.required for parameter in command.params):
        usage.append("[OPTIONS]")
    parts = [f"### msf {name}", prose(inspect.cleandoc(command.help)), f"```sh\n{' '.join(usage)}\n```"]
    if rows:
        parts.append("\n".join(["| Argument | Description |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def _section(match: re.Match[str]) -> str:
    kind, body = match[1], textwrap.dedent(match[2]).strip()
    if kind.startswith("Example"):
        body = f"```pycon\n{body}\n```"
    elif kind in ("Returns", "Yields"):
        body = prose(body)
    else:
        # An item starts at the margin, and its further lines are indented.
        items = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body))
        body = "\n".join(f"- `{name}`: {prose(description)}" for name, _, description in items)
    return f"**{_TITLES.get(kind, kind)}**\n\n{body}\n\n"


def markdown(docstring: str) -> str:
    return _HEADING.sub(_section, inspect.cleandoc(docstring) + "\n").strip()


def is_ours(target: Any) -> bool:
    return getattr(target, "__module__", "").startswith("keras_msf.")


def signature(name: str, target: Any) -> str:
    """Return a call without annotations, or nothing if the arguments are all another library's."""
    function = target.__init__ if inspect.isclass(target) and not issubclass(target, tuple) else target
    if not is_ours(function):
        return ""
    arguments = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            text = str(parameter.replace(annotation=parameter.empty))
            if inspect.isroutine(default := parameter.default):
                text = f"{parameter.name}={default.__module__}.{default.__name__}"
            arguments.append(text)
    call = f"{name}({', '.join(arguments)})"
    if len(call) > 100:
        call = "\n".join([f"{name}(", *(f"    {argument}," for argument in arguments), ")"])
    return f"```text\n{call}\n```"


def methods(target: Any, listed: Collection[Any] = ()) -> dict[str, Any]:
    """Return the methods and properties whose docstrings have a section, which marks them as meant for users.

    Those inherited from a `listed` class are left to its entry.
    """
    found = {}
    for kind in filter(is_ours, getattr(target, "__mro__", ())):
        if kind is not target and kind in listed:
            break
        for name in vars(kind):
            member = getattr(target, name, None)
            is_public = name == "__call__" or not name.startswith("_")
            is_method = inspect.isroutine(member) or isinstance(member, property)
            if is_public and is_method and _HEADING.search(inspect.cleandoc(member.__doc__ or "") + "\n"):
                found[name] = member
    return found


def returned_classes(target: Any) -> Iterator[type]:
    """Yield our classes that a function, or a class's methods, return."""
    for function in methods(target).values() if inspect.isclass(target) else [target]:
        returned = getattr(function, "__annotations__", {}).get("return")
        if isinstance(returned, str):
            returned = getattr(sys.modules[function.__module__], returned, None)
        # Look inside annotations such as Iterator[Frame].
        yield from (kind for kind in (returned, *get_args(returned)) if inspect.isclass(kind) and is_ours(kind))


def public_names() -> dict[str, Any]:
    """Return everything that the page lists, by the name under which it does."""
    exported = set(msf.__all__) - {"layers"}
    names = {f"msf.{name}": getattr(msf, name) for name in sorted(exported, key=str.lower)}
    for target in list(names.values()):
        names |= {kind.__name__: kind for kind in returned_classes(target) if kind not in names.values()}
    return names | {f"msf.layers.{name}": getattr(msf.layers, name) for name in sorted(msf.layers.__all__)}


def python_entry(name: str, target: Any, listed: Collection[Any]) -> str:
    # A class without the prefix is only returned, so its constructor is of no use to the reader.
    parts = [f"### {name}", signature(name, target) if name.startswith("msf.") else "", markdown(target.__doc__)]
    for member, method in methods(target, listed).items():
        call = f"{target.__name__}.{member}"
        parts += [f"#### `{call}`", signature(call, method), markdown(method.__doc__)]
    return "\n\n".join(filter(None, parts))


def index_row(section: str, names: Iterable[str]) -> str:
    links = (f"[`{name.rpartition('.')[2]}`](#{anchor(name)})" for name in names)
    return f"| [{section}](#{anchor(section)}) | {', '.join(links)} |"


def text() -> str:
    commands = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    entries = {"Commands": {f"msf {name}": command_entry(name, command) for name, command in commands.items()}}
    entries |= {section: {} for section in SECTIONS}
    section_of = {package: section for section, packages in SECTIONS.items() for package in packages}
    public = public_names()
    for name, target in public.items():
        entries[section_of[target.__module__.split(".")[1]]][name] = python_entry(name, target, public.values())
    index = ["| Section | Contents |", "|---|---|", *(index_row(section, names) for section, names in entries.items())]
    parts = [INTRODUCTION.strip(), "\n".join(index)]
    for section, texts in entries.items():
        parts += [f"## {section}", *texts.values()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
