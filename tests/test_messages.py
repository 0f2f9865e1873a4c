import ast
import pickle
import re
from pathlib import Path
from string import Formatter

import numpy as np
import pytest

import ulmus
from ulmus import messages
from ulmus.messages import InputError, MessageRenderer, Note, describe_argument, get_error_note

SOURCE_DIRECTORY = Path(ulmus.__file__).parent


class FlagRenderer(MessageRenderer):
    def get_template(self, note):
        return "" if note.code == "python_remedy" else note.template

    def format_parameter(self, name):
        return f"--{name}"

    def format_argument(self, name, value):
        return f"--{name} {value}"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{count:,} rows", "1,200 rows"),
        ("{name} {name!r} {name!r:>5}", "a 'a'   'a'"),
        ("Set {@horizon}.", "Set horizon."),
        ("{@name=} and {@count=}", "name='a' and count=1200"),
        ("{{name}}", "{name}"),
    ],
)
def test_note_renders_template(template, expected):
    note = Note("example", template, count=1200, name="a")
    assert str(note) == note.message == expected


def test_note_renders_nested_notes():
    inner = Note("inner", "{@horizon=}", horizon=14)
    assert str(Note("outer", "({a})", a=Note("middle", "[{b}]", b=inner))) == "([horizon=14])"


@pytest.mark.parametrize("text", ["{", "}", "{0}", "{text}", "{@horizon=}", "{{x}}"])
def test_note_does_not_parse_braces_in_values(text):
    inner = Note("inner", "{text}", text=text)
    assert str(Note("outer", "{inner}", inner=inner)) == text
    assert str(get_error_note(ValueError(text))) == text
    assert str(describe_argument(text, text)) == f"{text}={text!r}"


def test_note_converts_numpy_scalars():
    note = Note("example", "", a=np.int8(3), b=np.float32(0.5), c=np.str_("x"), d=np.True_)
    assert repr(note.values) == "{'a': 3, 'b': 0.5, 'c': 'x', 'd': True}"


def test_note_keeps_zero_dimensional_tensor_unchanged():
    tensor = pytest.importorskip("torch").tensor(3)
    error = InputError("example", "{@epochs=}", epochs=tensor)
    assert error.values["epochs"] is tensor
    assert str(error) == "epochs=tensor(3)"


def test_note_accepts_values_named_like_its_parameters():
    note = Note("example", "{code} {template}", code=1, template=2)
    assert (note.code, str(note)) == ("example", "1 2")


def test_note_is_hashable_and_compares_values():
    assert len({Note("example", "{x}", x=[value]) for value in (1, 1, 2)}) == 2


def test_input_error_survives_pickling():
    error = InputError(
        "example", "{@horizon=}: {cause}", horizon=3, cause=Note("inner", "{x}", x="{")
    )
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is InputError
    assert isinstance(restored, ValueError)
    assert (restored.code, restored.values, restored.note) == ("example", error.values, error.note)
    assert str(restored) == "horizon=3: {"


def test_renderer_subclass_applies_to_nested_notes():
    remedy = Note("python_remedy", " Use pandas.")
    error = InputError("inner", "Set {@freq}.{remedy}", remedy=remedy)
    note = Note(
        "outer",
        "{argument}: {cause}",
        argument=describe_argument("horizon", 14),
        cause=get_error_note(error),
    )
    assert str(note) == "horizon=14: Set freq. Use pandas."
    assert FlagRenderer().render(note) == "--horizon 14: Set --freq."


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (messages.escape_unprintable, ["é\x1b\u202e\n"], r"é\x1b\u202e\n"),
        (messages.truncate_text, ["abcdef", 6], "abcdef"),
        (messages.truncate_text, ["abcdefg", 6], "abc\u2026fg"),
        (messages.format_count, [1, "row"], "1 row"),
        (messages.format_count, [0, "row"], "0 rows"),
        (messages.format_count, [1200, "class"], "1,200 classes"),
        (messages.format_list, [range(10**9), 1003], "0, 1, 2 and 1,000 more"),
        (messages.format_names, [["a", 1, "c"]], "'a', 1, 'c'"),
        (messages.format_number, [0.123456], "0.1235"),
        (messages.format_number, [-12345.67], "-12,345.7"),
        (messages.format_number, [1e15], "1e+15"),
        (messages.get_step_name, ["W-SUN"], "week"),
        (messages.get_step_name, ["15min"], "step"),
    ],
)
def test_formatting_function_returns_expected_text(function, arguments, expected):
    assert function(*arguments) == expected


def find_message_functions(trees):
    """Map each function that takes (code, template) to the values that it adds itself.

    A method's key starts with a dot, so that it cannot collide with a function of the same name.
    """
    functions = {"Note": set(), "InputError": set()}
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("__"):
            parameters = [arg.arg for arg in (*node.args.posonlyargs, *node.args.args)]
            if {"code", "template"} <= set(parameters):
                source = ast.unparse(node.body)
                key = f".{node.name}" if parameters[0] == "self" else node.name
                functions[key] = set(re.findall(r"(\w+)(?:=|'\] = )", source))
    return functions


def resolve_templates(node, tree):
    """Return the literals that `node` can evaluate to, with None for any other expression."""
    match node:
        case ast.Constant(str(template)):
            return [template]
        case ast.IfExp(_, first, second):
            return resolve_templates(first, tree) + resolve_templates(second, tree)
        case ast.Name(name):
            earlier = [b for b in iter_bindings(name, tree) if get_end(b) < get_end(node)]
            match max(earlier, key=get_end, default=None):
                case ast.arg("template"):
                    return []  # a message function, whose callers are checked instead
                case ast.Assign(_, value) | ast.AugAssign(_, _, value):
                    return resolve_templates(value, tree)
    return [None]


def get_end(node):
    return node.end_lineno, node.end_col_offset


def iter_bindings(name, tree):
    for node in ast.walk(tree):
        match node:
            case ast.arg(bound) | ast.Assign([ast.Name(bound)]) | ast.AugAssign(ast.Name(bound)):
                if bound == name:
                    yield node


def iter_template_errors(tree, message_functions):
    """Yield (line number, description) for each invalid call of one of `message_functions`."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        if isinstance(call.func, ast.Attribute) and f".{name}" in message_functions:
            name = f".{name}"
        if name not in message_functions or len(call.args) < 2:
            continue
        keywords = {keyword.arg for keyword in call.keywords} | message_functions[name]
        for template in resolve_templates(call.args[1], tree):
            if template is None:
                yield call.lineno, "the template is not a literal"
            elif None not in keywords:  # None is `**values`, whose keys are unknown
                for field in sorted(list_value_fields(template) - keywords):
                    yield call.lineno, f"{field} has no value"


def list_value_fields(template):
    fields = {field for _, field, _, _ in Formatter().parse(template) if field is not None}
    return {field.strip("@=") for field in fields if field[:1] != "@" or field.endswith("=")}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Note('a', '{x:,} {@y} {@z=}', x=1, z=2)", []),
        ("InputError('a', '{x} {@y=}')", ["x has no value", "y has no value"]),
        ("Note('a', f'{x}')", ["the template is not a literal"]),
        ("messages.Note('a', text)", ["the template is not a literal"]),
        ("text = f'{x}'\nNote('a', text)", ["the template is not a literal"]),
        ("text = '{x}' if x else '{y}'\nNote('a', text, x=1)", ["y has no value"]),
        (
            "def warn(code, template):\n Note(code, template, x=1)\nwarn('a', '{x} {y}')",
            ["y has no value"],
        ),
    ],
)
def test_iter_template_errors_detects_invalid_calls(source, expected):
    tree = ast.parse(source)
    errors = iter_template_errors(tree, find_message_functions([tree]))
    assert [description for _, description in errors] == expected


def test_source_templates_are_literals_with_values():
    # `describe_argument` builds its template from a name that it has validated.
    paths = sorted(set(SOURCE_DIRECTORY.rglob("*.py")) - {SOURCE_DIRECTORY / "messages.py"})
    trees = {path: ast.parse(path.read_bytes()) for path in paths}
    message_functions = find_message_functions(trees.values())
    errors = [
        f"{path.relative_to(SOURCE_DIRECTORY)}:{line_number}: {description}"
        for path, tree in trees.items()
        for line_number, description in iter_template_errors(tree, message_functions)
    ]
    assert errors == []
