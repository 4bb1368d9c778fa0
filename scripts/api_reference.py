"""Rewrites the tables of docs/api.md from the signatures and docstrings.

It reads the source and imports nothing, so it needs neither the extension nor the extras.
"""

import ast
import functools
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
HEADER = "| Name | What it is |\n|---|---|\n"
HOOK = re.compile(r"_.*|.*_|forward|train|extra_repr|[gs]et_extra_state")
# For the names whose page is not the one that their section links to.
TOPICS = {
    name: page
    for page, names in {
        "adapters.md": "FeatureClipping ICALDAdapter ICALDHeadAdapter OrderInvariantNetwork "
        "TiltAndAverage",
        "brenier.md": "BrenierIsotonic BrenierIsotonicRegression",
        "calibrators.md": "calibrate",
        "files.md": "load",
        "install.md#what-was-built": "build_info",
        "losses.md#natural-posterior-network": "NaturalPosteriorHead fit_natural_posterior",
        "report.md": "Report report",
        "trainer.md": "Trainer",
        "training.md#tabularclassifier": "TabularClassifier",
    }.items()
    for name in names.split()
}

Definition = ast.FunctionDef | ast.ClassDef


@functools.cache
def parse(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(source.read_text(encoding="utf-8"))


def public_modules() -> list[str]:
    """fastcal, and each of its packages that has an ``__all__``."""
    packages = sorted(path.parent.name for path in ROOT.glob("fastcal/[a-z]*/__init__.py"))
    packages += [
        f"integrations.{x.stem}" for x in sorted(ROOT.glob("fastcal/integrations/[a-z]*.py"))
    ]
    return ["fastcal", *filter(public_names, (f"fastcal.{name}" for name in packages))]


def public_names(module: str) -> list[str]:
    for node in parse(module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return []


def find(module: str, name: str) -> tuple[str, Definition] | None:
    """Follows imports to a definition, and its module. None for a module or another library's."""
    for node in parse(module).body:
        if isinstance(node, Definition) and node.name == name:
            return module, node
    for node in ast.walk(parse(module)):
        is_ours = isinstance(node, ast.ImportFrom) and str(node.module).startswith("fastcal.")
        if is_ours and name in (alias.name for alias in node.names):
            return find(node.module, name)
    return None


def lineage(module: str, node: ast.ClassDef) -> list[ast.ClassDef]:
    """A class, and then its bases within fastcal."""
    bases = filter(None, (find(module, ast.unparse(base)) for base in node.bases))
    return [node, *(ancestor for base in bases for ancestor in lineage(*base))]


@functools.cache
def constant(name: str) -> str:
    """The value of a default such as IGNORE_INDEX, as it is written."""
    sources = (path.read_text(encoding="utf-8") for path in ROOT.glob("fastcal/**/*.py"))
    (value,) = {found for text in sources for found in re.findall(rf"(?m)^{name} = (\S+)", text)}
    return value


def parameters(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^self\b(, )?", "", ast.unparse(function.args))


def fields(classes: list[ast.ClassDef]) -> str:
    """The arguments of a named tuple or a dataclass. A subclass may take back a base's field."""
    positional, keywords, seen = [], [], set()
    for node in classes:
        only_keywords = any("kw_only=True" in ast.unparse(x) for x in node.decorator_list)
        for field in (item for item in node.body if isinstance(item, ast.AnnAssign)):
            name, text = ast.unparse(field.target), ast.unparse(field)
            only_keywords |= name == "_"
            if not (name in seen or name.startswith("_") or "init=False" in text):
                default = ast.unparse(field.value) if field.value else ""
                is_keyword = only_keywords and "kw_only=False" not in default
                shown = f"{name}={default}" if default and "field(" not in default else name
                (keywords if is_keyword else positional).append(shown)
            seen.add(name)
    return ", ".join([*positional, "*", *keywords] if keywords else positional)


def signature(module: str, node: Definition) -> str:
    if isinstance(node, ast.FunctionDef):
        return f"{node.name}({parameters(node)})"
    classes = lineage(module, node)
    for item in (item for ancestor in classes for item in ancestor.body):
        if isinstance(item, ast.FunctionDef) and item.name == "__init__":
            given = parameters(item)
            return node.name if given.startswith("_") else f"{node.name}({given})"
    is_dataclass = any(ancestor.decorator_list for ancestor in classes)
    is_record = is_dataclass or "NamedTuple" in map(ast.unparse, node.bases)
    return f"{node.name}({fields(classes)})" if is_record else node.name


def own_members(node: Definition) -> list[str]:
    """A class's public methods and properties, less torch's and scikit-learn's usual hooks."""
    body = node.body if isinstance(node, ast.ClassDef) else []
    names = (item.name for item in body if isinstance(item, ast.FunctionDef))
    return [name for name in dict.fromkeys(names) if not HOOK.fullmatch(name)]


def summary(node: Definition) -> str:
    """The docstring's first paragraph, as Markdown."""
    text = " ".join((ast.get_docstring(node) or "A named tuple.").split("\n\n")[0].split())
    text = re.sub(r":\w+:`(?:fastcal\.)?", "`", text).replace("``", "`")
    parts = text.split("`")
    parts[::2] = [re.sub(r"[*<]", r"\\\g<0>", prose) for prose in parts[::2]]
    return "`".join(parts).replace("|", r"\|")


def row(module: str, name: str) -> str:
    if not (found := find(module, name)):
        return f"| `{name}` | [A module](#fastcal{name}) |\n"
    code = re.sub(r"(?<==)[A-Z_]{2,}\b", lambda match: constant(match[0]), signature(*found))
    text = f"The twin of `fastcal.{name}`" if module == "fastcal.reference" else summary(found[1])
    if members := own_members(found[1]):
        text += f" It has {', '.join(f'`{member}`' for member in members)}."
    if name in TOPICS:
        text += f" [More]({TOPICS[name]})"
    code = code.replace("'", '"')
    return f"| `{code}` | {text.strip()} |\n"


def refreshed(page: str) -> str:
    """The first table under each module's heading lists its names."""
    for module in public_modules():
        table = HEADER + "".join(row(module, name) for name in public_names(module))
        pattern = rf"^## {re.escape(module)}\n(?:(?!## |\|).*\n)*((?:\|.*\n)+)"
        if not (match := re.search(pattern, page, re.MULTILINE)):
            raise ValueError(f"{PAGE.name} needs the heading '## {module}' with a table under it")
        page = page[: match.start(1)] + table + page[match.end(1) :]
    return page


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
