"""How `--help` is laid out: examples first, then the flags in named groups, then notes.

Typer's own groups need its Rich output, which draws boxes in a pipe too, and changes the error messages.
"""

import inspect
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

_INDENT = "  "
_NO_BREAK = "\N{NO-BREAK SPACE}"
_LONGEST_TERM_IN_A_COLUMN = 16


@dataclass(frozen=True)
class Help:
    """What a command's help has, beside its docstring and the texts of its flags."""

    examples: Mapping[str, str]
    """Command lines, by what they do. They are not wrapped, so break a long one with a backslash."""
    groups: Mapping[str, str]
    """By heading, the names of the flags or commands, with spaces between. The common ones come first."""
    notes: Mapping[str, str | Mapping[str, str]] = field(default_factory=dict)
    """By heading, paragraphs or a table of terms."""


class Section(NamedTuple):
    heading: str
    body: str | Mapping[str, str]


def flag(metavar: str | None, meaning: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, **settings)


def argument(metavar: str, meaning: str) -> Any:
    return typer.Argument(metavar=metavar, help=meaning)


class Page:
    """Takes over the help of a Typer command. The site's reference of the commands is made from the same parts."""

    page: ClassVar[Help]

    def description(self: Any) -> str:
        return inspect.cleandoc(self.help)

    def usage(self: Any) -> str:
        arguments = [each.metavar for each in self.params if each.param_type_name == "argument"]
        return " ".join([*(["COMMAND"] if hasattr(self, "commands") else arguments), "[OPTIONS]"])

    def sections(self: Any, ctx: Any) -> Iterator[Section]:
        entries, arguments = {}, {}
        for name, command in getattr(self, "commands", {}).items():
            entries[name] = (name, command.description().partition("\n")[0])
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                arguments[parameter.metavar] = parameter.help
            else:
                term, text = parameter.get_help_record(ctx)
                entries[max(parameter.opts, key=len)] = (term, text.replace("  [", " ["))
        if arguments:
            yield Section("Arguments", arguments)
        for heading, names in self.page.groups.items():
            yield Section(heading, dict(entries.pop(name) for name in names.split()))
        yield Section("Other flags", dict(entries.values()))
        yield from (Section(*note) for note in self.page.notes.items())

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, self.usage())
        examples = [
            f"{_wrapped(purpose, formatter.width, f'{_INDENT}# ')}\n{textwrap.indent(line, _INDENT)}"
            for purpose, line in self.page.examples.items()
        ]
        parts = [_wrapped(self.description(), formatter.width, _INDENT)]
        parts += [f"Example{'s' * (len(examples) > 1)}:\n" + "\n\n".join(examples)]
        parts += [f"{heading}:\n{_laid_out(body, formatter.width)}" for heading, body in self.sections(ctx)]
        formatter.write("\n" + "\n\n".join(parts) + "\n")


def command_with(page: Help) -> type[TyperCommand]:
    return type("Command", (Page, TyperCommand), {"page": page})


def group_with(page: Help) -> type[TyperGroup]:
    return type("Group", (Page, TyperGroup), {"page": page})


def _laid_out(body: str | Mapping[str, str], width: int) -> str:
    if isinstance(body, str):
        return _wrapped(body, width, _INDENT)
    column = max(map(len, body))
    if column > _LONGEST_TERM_IN_A_COLUMN or any(term.startswith("-") for term in body):
        return "\n".join(f"{_INDENT}{term}\n{_wrapped(text, width, 3 * _INDENT)}" for term, text in body.items())
    margin = " " * (column + 2 * len(_INDENT))
    return "\n".join(
        f"{_INDENT}{term:{column}}{_INDENT}{_wrapped(text, width, margin).lstrip()}" for term, text in body.items()
    )


def _wrapped(text: str, width: int, margin: str) -> str:
    """Flags and models' names stay in one piece, so that they can be copied and searched for."""
    wrapper = textwrap.TextWrapper(width, margin, margin, break_on_hyphens=False, break_long_words=False)
    paragraphs = text.replace("[default: ", f"[default:{_NO_BREAK}").split("\n\n")
    return "\n\n".join(map(wrapper.fill, paragraphs)).replace(_NO_BREAK, " ")
