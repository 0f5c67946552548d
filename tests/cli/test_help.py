import re
import shlex

import pytest
import typer.main
from typer.testing import CliRunner

from sar_guard.cli import app

GROUP = typer.main.get_command(app)
COMMANDS = GROUP.commands
EXAMPLES = [(name, line) for name, command in COMMANDS.items() for line in command.page.examples.values()]


def help_of(*command):
    result = CliRunner().invoke(app, [*command, "--help"], prog_name="sar-guard", env={"COLUMNS": "80"})
    assert result.exit_code == 0, result.output
    return result.stdout


def flags_of(command):
    return [max(each.opts, key=len) for each in command.params if each.param_type_name == "option"]


def test_the_first_page_has_each_commands_whole_summary_on_one_line_and_the_exit_codes():
    page = help_of()

    assert sorted(" ".join(GROUP.page.groups.values()).split()) == sorted(COMMANDS)
    for name, command in COMMANDS.items():
        assert re.search(rf"^  {name} +{re.escape(command.help.splitlines()[0])}$", page, re.MULTILINE), name
    assert re.findall(r"^  (\d)  ", page.partition("Exit codes:")[2], re.MULTILINE) == ["0", "1", "2"]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_is_in_one_group_and_is_explained(name):
    command, page = COMMANDS[name], help_of(name)

    assert sorted(" ".join(command.page.groups.values()).split()) == sorted(flags_of(command))
    assert [each.name for each in command.params if not (each.help or "").endswith((".", '"'))] == []
    assert [flag for flag in flags_of(command) if not re.search(rf"^  (-o, )?{flag}\b", page, re.MULTILINE)] == []
    assert page.index(f"  sar-guard {name} ") < page.index(f"\n{next(iter(command.page.groups))}:\n")


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_is_plain_text_in_80_columns_and_names_only_flags_that_exist(command):
    page = help_of(*command)

    assert [line for line in page.splitlines() if len(line) > 80 or not (line.isascii() and line.isprintable())] == []
    known = {flag for each in (GROUP, *COMMANDS.values()) for flag in flags_of(each)}
    assert {flag.replace("--no-", "--") for flag in re.findall(r"--[a-z-]+", page)} - known <= {"--help", "--fail-if"}


@pytest.mark.parametrize(("name", "line"), [*EXAMPLES, ("doctor", next(iter(GROUP.page.examples.values())))])
def test_each_example_parses(name, line):
    program, command, *arguments = shlex.split(line.replace("\\\n", "").partition(" > ")[0])

    context = COMMANDS[command].make_context(command, arguments)

    assert (program, command, context.args) == ("sar-guard", name, [])
