"""Builds the manual as a site that needs no network, in build/site. A broken link or a failing notebook fails it.

Run it with `python start.py docs`. The pages are gathered in build/pages first, so that the repository's Markdown needs
none of Sphinx's own markup.
"""

import inspect
import re
import shutil
import sys
from functools import cached_property
from pathlib import Path

import nbformat
import plotly.io
from plotly.offline import get_plotlyjs
from sphinx.cmd.build import build_main

import workbench as wb
from docs.executed import executed
from docs.generate import names_by_task, reference_page

ROOT = Path(__file__).parent.parent
PAGES, SITE = ROOT / "build" / "pages", ROOT / "build" / "site"
FIGURE, WIDGET = "application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json"

# The sidebar. A page that is in no section fails the build.
SECTIONS = {
    "Start": ["docs/tutorial", "docs/install", "docs/glossary"],
    "Design a fabric": [
        "docs/fabrics",
        "docs/routing",
        "docs/buying",
        "docs/studies",
        "docs/training",
        "docs/serving",
        "docs/layouts",
        "docs/traces",
        "docs/collectives",
        "docs/transports",
    ],
    "Run a cluster": ["docs/cabling", "docs/diagnosis", "docs/infiniband", "docs/scheduler", "docs/cluster"],
    "Explore and share": ["docs/widgets", "docs/reports", "docs/onex", "docs/infra"],
    "Notebooks": ["notebooks/*"],
    "How far to trust it": [
        "docs/model",
        "docs/validation",
        "docs/training-accuracy",
        "docs/performance",
        "docs/limits",
    ],
    "Look up": ["docs/formats", "docs/reference", "docs/tables", "CHANGELOG"],
    "Develop": ["CONTRIBUTING", "docs/architecture"],
}


def write(name: str, text: str) -> None:
    (PAGES / name).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / name).write_text(text, encoding="utf-8")


def toctree(entries: list[str], caption: str = "") -> str:
    options = [":hidden:", ":glob:", *([f":caption: {caption}"] if caption else [])]
    return "\n".join(["\n```{toctree}", *options, "", *entries, "```\n"])


def with_site_links(page: Path) -> str:
    """A link to a file of the repository that is not part of the site becomes plain text."""

    def relinked(link: re.Match[str]) -> str:
        target = page.parent / link[2]
        if target.exists() and target.suffix not in (".md", ".ipynb", ".png"):
            return link[1]
        return link[0].replace("README.md", "index.md")

    return re.sub(r"\[([^][]+)\]\(([^)\s]+)\)", relinked, page.read_text(encoding="utf-8"))


def gather_pages() -> None:
    shutil.copytree(ROOT / "docs" / "pictures", PAGES / "docs" / "pictures")
    for path in [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")]:
        write(path.relative_to(ROOT).as_posix(), with_site_links(path))
    sidebar = "".join(toctree(entries, caption) for caption, entries in SECTIONS.items())
    write("index.md", with_site_links(ROOT / "README.md") + sidebar)


def gather_reference() -> None:
    tasks = {re.sub(r"\W+", "-", task.lower()): (task, names) for task, names in names_by_task().items()}
    for page, (task, names) in tasks.items():
        entries = "\n".join(map(reference_entry, names))
        write(f"docs/reference/{page}.rst", f"{task}\n{'=' * len(task)}\n\n{entries}")
    index = reference_page(lambda name: f"#workbench.{name}")
    write("docs/reference.md", index + toctree([f"reference/{page}" for page in tasks]))


def reference_entry(name: str) -> str:
    """A class that its own example does not construct is one that users only receive, so it shows no arguments."""
    thing = getattr(wb, name)
    if not inspect.isclass(thing):
        return f".. autofunction:: workbench.{name}\n"
    arguments = "" if f"wb.{name}(" in thing.__doc__ else "()"
    ours = [base for base in thing.__mro__ if base.__module__.startswith("workbench.")]
    members = {member: value for base in ours[::-1] for member, value in vars(base).items() if member[0] != "_"}
    lines = [f".. autoclass:: workbench.{name}{arguments}\n"]
    for member, value in members.items():
        if isinstance(value, property | cached_property):
            lines.append(f"   .. autoproperty:: {member}")
        elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            lines.append(f"   .. automethod:: {member}")
    return "\n".join(lines) + "\n"


def gather_notebooks() -> None:
    for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
        notebook = executed(path.name)
        notebook.metadata.pop("widgets", None)  # Its state would bring in scripts from the web.
        script = '<script src="../_static/plotly.min.js"></script>'
        notebook.cells.insert(1, nbformat.v4.new_markdown_cell(script))
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = [shown for output in cell.outputs for shown in without_kernel(output, path.name)]
        write(f"notebooks/{path.name}", nbformat.writes(notebook))


def without_kernel(output: nbformat.NotebookNode, notebook: str) -> list[nbformat.NotebookNode]:
    """What a page shows for an output: a figure stays live, a panel becomes a picture and a progress bar goes."""
    content = output.get("data", {})
    if output.get("name") == "stderr":
        if re.search("Traceback|Warning:", output.text):
            sys.exit(f"{notebook} printed:\n{output.text}")
        return []
    if FIGURE in content:
        figure = {key: content[FIGURE][key] for key in ("data", "layout")}
        config = {**content[FIGURE].get("config", {}), "responsive": True}
        height = f"{figure['layout'].get('height', 450)}px"
        html = plotly.io.to_html(
            figure, config, include_plotlyjs=False, full_html=False, default_height=height, validate=False
        )
    elif WIDGET in content:
        if not (panel := re.match(r"<(\w+): run this cell", content["text/plain"])):
            return []
        picture = f"{panel[1]}.png"
        shutil.copy(PAGES / "docs" / "pictures" / picture, PAGES / "static")
        html = (
            "<p><em>In JupyterLab, a panel like this one appears here.</em></p>"
            f'<img src="../_static/{picture}" alt="The {panel[1]} panel">'
        )
    else:
        return [] if "wb-stand-in" in content.get("text/html", "") else [output]
    return [nbformat.v4.new_output("display_data", {"text/html": html})]


def main() -> int:
    for folder in (PAGES, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs" / "static", PAGES / "static")
    shutil.copy(ROOT / "docs" / "conf.py", PAGES)
    write("static/plotly.min.js", get_plotlyjs())
    gather_pages()
    gather_reference()
    gather_notebooks()
    failed = build_main([str(PAGES), str(SITE), "--doctree-dir", str(PAGES / "_trees"), "--fail-on-warning", "--quiet"])
    if not failed:
        print(f"Open {SITE / 'index.html'}")
    return failed


if __name__ == "__main__":
    sys.exit(main())
