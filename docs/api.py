"""Prints api.md from the docstrings. `make docs` runs it."""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import zip_longest

import gmac_dist
import gmac_dist.rllib

INTRODUCTION = """# API reference

<!-- Made by `make docs` from the docstrings. Edit it there. -->

This page lists every name that `gmac_dist` and `gmac_dist.rllib` export. Their inner modules are
not public, and may move. [Python](python.md) and [Extending](extending.md) show the names in use.

In the shapes of tensors, T is the number of time steps, B the number of environments, and N the
number of steps in a minibatch."""

WIDTH = 96


def signature(name: str, function: ast.FunctionDef, *, method: bool = False) -> str:
    """As it is written in the source, where aliases of types still have their short names."""
    arguments = function.args
    if method and "staticmethod" not in decorators(function):
        del (arguments.posonlyargs or arguments.args)[0]
    # `unparse` leaves out the spaces round the default of an annotated argument.
    text = re.sub(r"(: [^=]+)=", r"\1 = ", ast.unparse(arguments))
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if len(line := f"{name}({text}){result}") <= WIDTH or method:
        return line
    parts = re.split(r", (?![^\[]*\])", text)
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])


def decorators(function: ast.FunctionDef) -> set[str]:
    return {ast.unparse(decorator) for decorator in function.decorator_list}


def prose(docstring: str | None) -> str:
    """Markdown for a docstring, with a section such as `Args:` as a list."""
    text = inspect.cleandoc(docstring or "")

    def as_list(section: re.Match) -> str:
        items = re.sub(r"(?m)^    ([*\w]+): ", r"- `\1`: ", section[2])
        return f"{section[1]}\n\n" + re.sub(r"(?m)^ +", "  ", items)

    return re.sub(r"(?m)^((?:Args|Attributes|Raises):)\n((?:    .*\n?)+)", as_list, text)


def item(declaration: str, text: str) -> str:
    return f"- `{declaration}`" + "".join(f"\n  {line}".rstrip() for line in text.splitlines())


def members(definition: ast.ClassDef, source: list[str], name: str) -> Iterator[str]:
    """The public fields, properties and methods, in the order of the source."""
    for node, following in zip_longest(definition.body, definition.body[1:]):
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node).startswith("_"):
            yield item(ast.unparse(node), field_text(node, following, source))
        if not isinstance(node, ast.FunctionDef):
            continue
        text, marks = prose(ast.get_docstring(node)), decorators(node)
        if node.name == "__init__" and text:
            node.returns = None
            yield item(signature(name, node, method=True), text)
        elif node.name.startswith("_"):
            continue
        elif marks & {"property", "cached_property"}:
            yield item(f"{node.name}: {ast.unparse(node.returns)}", text)
        else:
            kinds = {"abstractmethod", "classmethod", "staticmethod"} & marks
            prefix = "".join(f"@{kind} " for kind in sorted(kinds))
            yield item(prefix + signature(node.name, node, method=True), text)


def field_text(field: ast.AnnAssign, following: ast.stmt | None, source: list[str]) -> str:
    """The string under a field, or else the comment beside it."""
    if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
        return prose(following.value.value)
    return source[field.end_lineno - 1].partition("  # ")[2]


def describe(name: str, value: object) -> Iterator[str]:
    source = inspect.getsource(value)
    (definition,) = ast.parse(source).body
    yield f"### {name}"
    if isinstance(definition, ast.FunctionDef):
        yield f"```python\n{signature(name, definition)}\n```"
    elif name == "Settings":
        yield prose(ast.get_docstring(definition))
        yield "Its fields are listed under [Settings](settings.md)."
        return
    else:
        bases = ", ".join(map(ast.unparse, definition.bases))
        yield f"```python\nclass {name}{f'({bases})' if bases else ''}\n```"
    yield prose(ast.get_docstring(definition))
    if isinstance(definition, ast.ClassDef):
        yield "\n".join(members(definition, source.splitlines(), name))


def sections() -> dict[str, dict[str, object]]:
    """Every exported name, under the title of its section."""
    public = {name: getattr(gmac_dist, name) for name in gmac_dist.__all__}
    homes = {
        "Algorithms": r"algorithms\.(?!train|stored)|rl\.returns",
        "Critics": r"networks\.critics|rl\.",
        "Self-play": r"selfplay",
        "Errors": r"errors",
    }
    found = {"Training and using a policy": {}, **{title: {} for title in homes}}
    for name, value in sorted(public.items(), key=lambda pair: inspect.isclass(pair[1])):
        home = value.__module__.removeprefix("gmac_dist.")
        titles = [title for title, pattern in homes.items() if re.match(pattern, home)]
        found[[*titles, *found][0]][name] = value
    plug_in = gmac_dist.rllib
    return found | {plug_in.__name__: {name: getattr(plug_in, name) for name in plug_in.__all__}}


def main() -> None:
    blocks, contents = [], ["| Section | Names |", "|---|---|"]
    for title, names in sections().items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        contents.append(f"| {title} | {links} |")
        blocks.append(f"## {title}")
        for name, value in names.items():
            blocks += describe(name, value)
    print("\n\n".join(filter(None, [INTRODUCTION, "\n".join(contents), *blocks])))


if __name__ == "__main__":
    main()
