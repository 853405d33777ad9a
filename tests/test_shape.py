"""Imports run one way, and a type's name means one thing."""

import ast
import graphlib
import re
from collections import defaultdict

import pytest

import support

SOURCE = support.ROOT / "src"
COMMENT_OR_TEXT = re.compile(r'//[^\n]*|r#".*?"#|b?r"[^"]*"|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
USE = re.compile(r"(pub(?:\(\w+\))? )?\buse ([^;]+);")


def rust_modules(folder):
    """Each module's code by its path, without tests, comments or text."""
    modules = {}
    for file in folder.rglob("*.rs"):
        path = file.relative_to(folder).with_suffix("").parts
        if not {"tests", "testing", "simulation", "fuzz", "main"} & set(path):
            code = COMMENT_OR_TEXT.sub("", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
            modules[path[:-1] if path[-1] in ("mod", "lib") else path] = code
    return modules


def spelt_out(tree):
    """`a::{b, c::{d}}` as `a::b` and `a::c::d`."""
    tree = re.sub(r" as \w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = ",".join(group[1] + item for item in group[2].split(",") if item)
        tree = tree[: group.start()] + paths + tree[group.end() :]
    return tree.split(",")


def rust_imports(modules):
    """For each module, the modules that define what it names. A `pub use` only passes a name on."""

    def defining(module, path):
        names = path.split("::")
        if names[0] not in ("crate", "super", "self") and (*module, names[0]) not in modules:
            return None
        for name in names:
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in modules:
                module = (*module, name)
            else:
                passed_on = [path for _, tree in USE.findall(modules[module]) for path in spelt_out(tree)]
                origins = [defining(module, path) for path in passed_on if path.endswith(f"::{name}")]
                return origins[0] if origins else module
        return module

    imports = {}
    for module, code in modules.items():
        paths = [path for public, tree in USE.findall(code) if not public for path in spelt_out(tree)]
        passed_on = [path for public, tree in USE.findall(code) if public for path in spelt_out(tree)]
        rest = USE.sub("", code)
        paths += [path for path in passed_on if re.search(rf"\b{path.split('::')[-1]}\b", rest)]
        paths += re.findall(r"\b\w+(?:::\w+)+", rest)
        imports[module] = {defining(module, path) for path in paths} - {None, module}
    return imports


def find_circle(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_rust_files_import_each_other_in_a_circle():
    imports = rust_imports(rust_modules(SOURCE))
    assert ("graph", "model") in imports["sample", "topology"]
    assert find_circle(imports) is None


@pytest.mark.parametrize(
    "way_back",
    ["use crate::a::{Other, One};", "use super::a::one::One as Mine;", "fn f() { crate::a::One::new() }"],
)
def test_a_circle_is_seen_however_it_is_written(way_back):
    modules = {(): "", ("a",): "pub use one::One;", ("a", "one"): "use crate::b::Two;", ("b",): ""}
    assert find_circle(rust_imports(modules)) is None
    assert set(find_circle(rust_imports(modules | {("b",): way_back}))) == {("a", "one"), ("b",)}


def test_a_folder_uses_only_those_above_it_in_the_architecture():
    order = re.findall(r"^\| `(\w+)` \|", (support.ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    for module, imported in rust_imports(rust_modules(SOURCE)).items():
        above = order[: order.index(module[0]) + 1] if module else order
        assert {other[0] for other in imported if other} <= set(above), module


def test_no_python_files_import_each_other_in_a_circle():
    package, imports = support.ROOT / "python", {}
    for file in package.rglob("*.py"):
        found = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        names = {f"{node.module}.{alias.name}" for node in found for alias in node.names}
        own_name = ".".join(file.relative_to(package).with_suffix("").parts).removesuffix(".__init__")
        imports[own_name] = names | {node.module for node in found if node.module != "graphfeed"}
    assert "graphfeed._batch" in imports["graphfeed._loader"]
    assert find_circle(imports) is None


def test_no_two_rust_types_have_one_name():
    places = defaultdict(list)
    for module, code in rust_modules(SOURCE).items():
        for name in re.findall(r"^(?:pub\S* )?(?:struct|enum|trait|type) (\w+)", code, re.MULTILINE):
            places[name].append("::".join(module))
    # Each command has its `Args`, as clap's users expect.
    assert {name: found for name, found in places.items() if len(found) > 1 and name != "Args"} == {}
