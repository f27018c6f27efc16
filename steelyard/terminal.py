"""What all three commands share: how options are declared and how output looks."""

import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer
import typer.core
from rich import box
from rich.console import Console
from rich.table import Table

from steelyard import __version__


class Command(typer.core.TyperCommand):
    """Groups the options under headings in plain help, which typer does only in rich help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = [
            (_heading(each, f"{each.param_type_name.title()}s"), row)
            for each in self.get_params(ctx)
            if (row := each.get_help_record(ctx))
        ]
        _write_sections(formatter, rows)


class _Group(typer.core.TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = [
            (f"{_heading(each, 'Other')} commands", (name, each.help or ""))
            for name, each in self.commands.items()
        ]
        _write_sections(formatter, rows)


def _heading(item: object, default: str) -> str:
    return getattr(item, "rich_help_panel", None) or default


def _write_sections(formatter: Any, rows: Iterable[tuple[str, tuple[str, str]]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, row in rows:
        sections.setdefault(heading, []).append(row)
    for heading, section in sections.items():
        with formatter.section(heading):
            formatter.write_dl(section)


def command_line(**settings: Any) -> typer.Typer:
    # Typer's own tracebacks print local variables, which can hold secrets.
    # Its boxed help cuts long flags short at 80 columns.
    return typer.Typer(
        cls=_Group, pretty_exceptions_enable=False, rich_markup_mode=None, **settings
    )


def option(name: str, help: str, **settings: Any) -> Any:
    """The flag `--name`, which can also be set by the variable STEELYARD_NAME."""
    return typer.Option(f"--{name}", help=help, **{"envvar": variable(name), **settings})


def variable(flag: str) -> str:
    return "STEELYARD_" + flag.upper().replace("-", "_")


def examples(program: str, *arguments: str) -> str:
    """The end of a command's help. The backspace tells typer not to join or wrap its lines."""
    return "\n".join(["\b", "Examples:", *(f"  {program} {each}" for each in arguments)])


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"steelyard {__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True),
]


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it is safe to print."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(names: Iterable[str]) -> str:
    return printable(", ".join(names))


def console() -> Console:
    """Prints text as it is: no markup, emoji codes or highlighting, and no wrapping in a pipe."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    output = Console(markup=False, emoji=False, highlight=False)
    if not output.is_terminal:
        output.width = 1000
    return output


def table(*headings: str, numeric: tuple[str, ...] = ()) -> Table:
    """An empty table in the house style. Pass users' text through `printable`."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        justify: Any = "right" if heading in numeric else "left"
        result.add_column(heading, justify=justify, overflow="fold")
    return result


def bar(value: float, full: float, width: int = 24) -> str:
    return "█" * round(width * value / full) if full > 0 else ""
