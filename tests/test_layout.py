"""The package structure, checked on the syntax trees of the source files."""

import ast
import pkgutil
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TASK_PACKAGES = {"zoo.tasks", "training.tasks"}


def list_source_files(*directories):
    return sorted(path.relative_to(ROOT) for directory in directories for path in (ROOT / directory).rglob("*.py"))


def walk_syntax_tree(path):
    return ast.walk(ast.parse((ROOT / path).read_bytes()))


def list_imports(path):
    """The dotted name of everything that a file imports, including inside functions."""
    names = []
    for node in walk_syntax_tree(path):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def truncate_name(dotted_name, depth):
    return ".".join(dotted_name.split(".")[:depth])


@pytest.fixture(scope="module")
def import_graph():
    """Maps each subpackage of `zoo` and `training` to the other packages that it imports."""
    graph = defaultdict(set)
    for path in list_source_files("zoo", "training"):
        if len(path.parts) > 2:
            package = ".".join(path.parts[:2])
            graph[package] |= {truncate_name(name, 2) for name in list_imports(path)} - {package}
    return dict(graph)


def test_package_imports_are_acyclic(import_graph):
    order = list(TopologicalSorter(import_graph).static_order())
    assert order.index("zoo.models") < order.index("training.engine")


def test_only_training_tasks_import_task_packages(import_graph):
    assert {package for package, imports in import_graph.items() if imports & TASK_PACKAGES} == {"training.tasks"}


def test_zoo_does_not_import_training():
    imports = {name for path in list_source_files("zoo") for name in list_imports(path)}
    assert {name for name in imports if truncate_name(name, 1) == "training"} == set()


@pytest.mark.parametrize("package", ["zoo", "training"])
def test_top_level_package_has_only_init_module(package):
    assert [path.name for path in (ROOT / package).glob("*.py")] == ["__init__.py"]


def test_tasks_do_not_read_recipe_pretrained():
    violations = [
        f"{path}:{node.lineno}"
        for path in list_source_files("zoo/tasks", "training/tasks")
        for node in walk_syntax_tree(path)
        if isinstance(node, ast.Attribute) and ast.unparse(node).endswith("recipe.pretrained")
    ]
    assert violations == []


def test_tasks_do_not_import_family_packages():
    family_packages = {f"zoo.families.{path.parent.name}" for path in ROOT.glob("zoo/families/*/__init__.py")}
    assert "zoo.families.bert" in family_packages
    violations = [
        f"{path}: {name}"
        for path in list_source_files("zoo/tasks", "training/tasks")
        for name in list_imports(path)
        if truncate_name(name, 3) in family_packages
    ]
    assert violations == []


def test_benchmark_imports_resolve():
    """Benchmarks defer their imports and rarely run, so no other test detects a renamed symbol."""
    imports = {name for path in list_source_files("benchmarks") for name in list_imports(path)}
    project_imports = sorted(name for name in imports if truncate_name(name, 1) in ("zoo", "training"))
    assert project_imports
    for name in project_imports:
        assert pkgutil.resolve_name(name) is not None, name
