import ast

import tenure
from tests.docs.manual import PAGES, ROOT


def test_tenure_has_the_names_that_it_lists_and_no_other():
    assert set(tenure.__all__) <= set(dir(tenure))
    assert all(getattr(tenure, name).__name__ == name for name in tenure.__all__)
    assert not hasattr(tenure, "Absent")


def test_the_manual_and_the_examples_import_only_what_is_public():
    blocks = [each for page in PAGES.values() for each in page.blocks if each.language == "python"]
    programs = [each.code for each in blocks] + [p.read_text() for p in ROOT.glob("examples/*.py")]
    imported = {
        f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name
        for program in programs
        for node in ast.walk(ast.parse(program))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for each in node.names
    }
    modules = [tenure, *(getattr(tenure, path.stem) for path in ROOT.glob("src/tenure/[!_]*.py"))]
    public = {f"{m.__name__}.{name}".rstrip(".") for m in modules for name in ("", *m.__all__)}
    assert "tenure.Client" in imported
    assert {name for name in imported if name.startswith("tenure")} <= public
