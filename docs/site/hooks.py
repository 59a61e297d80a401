"""MkDocs hooks that make a site of pages which are written to be read in the repository.

The README and CONTRIBUTING.md become pages, and any other file or folder outside docs/ that a page
links to is served as text. A link to nothing is left as it is, for the strict build to refuse.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[2]
_TOP_PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the files from outside docs/, and points every page's links at their new places."""
    pages = {f"docs/{page.src_uri}": page for page in files.documentation_pages()}
    for source, name in _TOP_PAGES.items():
        pages[source] = File.generated(config, name, abs_src_path=str(_ROOT / source))
        files.append(pages[source])

    def moved(link: str, source: str) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link))
        if target in _TOP_PAGES or target.startswith("docs/"):
            return _TOP_PAGES.get(target, target.removeprefix("docs/"))
        if target.startswith("..") or not (_ROOT / target).exists():
            return link
        name = f"source/{target.lstrip('.')}.txt"
        if files.get_file_from_path(name) is None:
            files.append(File.generated(config, name, content=_as_text(_ROOT / target)))
        return name

    for source, page in pages.items():
        text = _LINK.sub(lambda link, source=source: moved(link[0], source), page.content_string)
        page.content_string = _without_escaped_bars(text)
    return files


def _as_text(path: Path) -> str:
    """A file's text, or that of each file in a folder under its name."""
    if path.is_file():
        return path.read_text()
    inside = sorted(each for each in path.iterdir() if each.is_file())
    return "\n".join(f"==> {each.name} <==\n{each.read_text()}" for each in inside)


def _without_escaped_bars(text: str) -> str:
    """GitHub needs a bar escaped in a table's code, where Python-Markdown shows the backslash."""

    def in_row(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"(?m)^\|.*", in_row, text)
