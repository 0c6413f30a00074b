"""Messages carry the parameters and functions that they name, and the command spells them as its own."""

import ast
import re
from pathlib import Path

import click
import pytest

import equimix
from equimix._utils.messages import Function, InputError, Parameter, Phrase
from equimix.cli import main
from equimix.cli._command import COMMANDS, find_option, spell

ROOT = Path(equimix.__file__).parent


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (Parameter("n_types"), "--n-types"),
        (Parameter("scale", ...), "--scale"),
        (Parameter("layer", "raw counts"), "--layer 'raw counts'"),
        (Parameter("rng", 3), "--seed 3"),
        (Parameter("covariates"), "--covariate"),
        (Parameter("equilibrate", False), "--equilibrate no"),
        (Parameter("mask_var", ...), "`mask_var=`"),
        (Function("tl.name_types"), "`equimix name`"),
        (Function("io.read_bulk"), "`io.read_bulk`"),
        (Phrase("`adata.T`", "a spreadsheet"), "a spreadsheet"),
    ],
)
def test_terms_are_spelled_for_the_running_command(term, expected):
    with click.Context(main.commands["iecp"]):
        assert InputError("A type named `scale=` stays: ", term).spelled(spell).endswith(f"`scale=` stays: {expected}")


def is_for_python_only(quoted):
    """Whether the command has a spelling of its own for this text in backticks."""
    name = re.match(r"(?:method=)?(?:em\.|equimix\.)?([\w.]*)", quoted)[1]
    is_option = re.fullmatch(r"\w+(=.*)?", quoted) and any(
        find_option(command, quoted.partition("=")[0]) for command in main.commands.values()
    )
    return bool(is_option) or name in COMMANDS or name.startswith("methods.") or quoted.startswith("obs[")


def plain_terms(source):
    """The lines whose text names an option or a command, or flattens a caught InputError, and what they name."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    docstrings = [node for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)]
    phrases = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "Phrase"]
    skipped = {inner for node in docstrings + phrases for inner in ast.walk(node)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        if node not in skipped and isinstance(node, ast.JoinedStr | ast.Constant):
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in parts)
            yield from ((node.lineno, one) for one in re.findall("`([^`]*)`", text) if is_for_python_only(one))
            yield from ((node.lineno, one) for one in re.findall(r"in Python:|`\{\}[=`]", text))
        elif isinstance(node, ast.ExceptHandler) and node.name and "InputError" in ast.unparse(node.type):
            for call in (one for one in ast.walk(node) if isinstance(one, ast.Raise)):
                if flat := re.search(rf"\{{{node.name}\}}|str\({node.name}\)", ast.unparse(call)):
                    yield call.lineno, flat[0]


@pytest.mark.parametrize(
    ("source", "n_found"),
    [
        ("raise InputError(f'Pass `scale={name!r}`, or run `tl.iecp(adata)`.')", 2),
        ("fix = f'Transpose it (in Python: `.T`), or set `{name}=`.'", 2),
        ("warn('Use `method=em.methods.Music2(condition=1)`.')", 1),
        ("try: f()\nexcept InputError as error: raise InputError(f'{path}: {error}')", 1),
        ("'''A docstring on `scale`.'''\nwarn('See `var`.', Parameter('scale'), Phrase(' (in Python: `tl.iecp`)'))", 0),
    ],
)
def test_plain_terms_are_found(source, n_found):
    assert len(list(plain_terms(source))) == n_found


def test_no_message_names_an_option_or_a_command_in_plain_text():
    # The command writes options itself, and messages.py defines the terms.
    paths = [path for path in sorted(ROOT.rglob("*.py")) if path.parent.name != "cli" and path.name != "messages.py"]
    found = [
        f"{path.relative_to(ROOT)}:{line}: {text}"
        for path in paths
        for line, text in sorted(plain_terms(path.read_text(encoding="utf-8")))
    ]
    assert not found, "Use Parameter, Function or Phrase in:\n" + "\n".join(found)
