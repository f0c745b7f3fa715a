"""MkDocs hooks that build the site from pages which are written to be read in the repository.

The site gets three kinds of page that `docs/` lacks: the README and its neighbours, a reference
page for each public module, and a page for each source file that the docs link to. Links are
rewritten to match. One whose target does not exist is left as it is, so that MkDocs reports it.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

from tools.public_api import ROOT, SUPPORTING_TYPES, public_names

_ROOT_PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}
# Code is matched first, and then left alone, since `table[key](argument)` looks like a link.
_CODE_OR_LINK = re.compile(
    r"```.*?```|`[^`\n]*`|\]\((?P<path>[^):#\s]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the generated pages, and put every page in the navigation."""
    pages = {f"docs/{page.src_uri}": page for page in files.documentation_pages()}
    for path, uri in _ROOT_PAGES.items():
        pages[path] = File.generated(config, uri, abs_src_path=str(ROOT / path))
        files.append(pages[path])

    linked_sources: set[str] = set()
    for path, page in pages.items():
        # The tests' mark on an example that they do not run would not be read as a code block.
        text = page.content_string.replace("```python notest", "```python")
        page.content_string = _with_site_links(text, path, linked_sources)
    for path in sorted(linked_sources):
        files.append(_source_page(path, config))

    # A new page is never hidden: until mkdocs.yml gives it a place, it is listed under "More".
    unlisted = sorted({page.src_uri for page in pages.values()} - set(_uris_in(config.nav)))
    reference = list(_reference_pages(config))
    for page in reference:
        files.append(page)
    config.nav = [
        *(config.nav or []),
        *([{"More": unlisted}] if unlisted else []),
        {"API reference": [page.src_uri for page in reference]},
    ]
    return files


def _uris_in(nav: Any) -> Iterator[str]:
    if isinstance(nav, str):
        yield nav
    else:
        for entry in nav.values() if isinstance(nav, dict) else nav:
            yield from _uris_in(entry)


def _site_uri(path: str) -> str:
    """Where the site has the file that is at `path` in the repository."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return _ROOT_PAGES.get(path, f"source/{path}.md")


def _with_site_links(text: str, path: str, linked_sources: set[str]) -> str:
    """Rewrite the links of the page at `path`, and add their source files to `linked_sources`."""

    def rewrite(found: re.Match[str]) -> str:
        if found["path"] is None:
            return found[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), found["path"]))
        if target.startswith(("../", "/")) or not (ROOT / target).is_file():
            return found[0]
        uri = _site_uri(target)
        if uri.startswith("source/"):
            linked_sources.add(target)
        relative = posixpath.relpath(uri, posixpath.dirname(_site_uri(path)) or ".")
        return f"]({relative}{found['anchor'] or ''})"

    return _CODE_OR_LINK.sub(rewrite, text)


def _source_page(path: str, config: MkDocsConfig) -> File:
    """A page that shows a file of the repository. Searches leave it out."""
    source = ROOT / path
    text = source.read_text()
    fence = "```" + max(re.findall("`+", text), key=len, default="")  # longer than any inside it
    language = source.suffix.removeprefix(".") or "text"
    content = (
        f"---\ntitle: {path}\nsearch:\n  exclude: true\n---\n\n"
        f"# `{path}`\n\n{fence}{language}\n{text}\n{fence}\n"
    )
    return File.generated(
        config, _site_uri(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV
    )


def _reference_pages(config: MkDocsConfig) -> Iterator[File]:
    """Pages of `:::` lines, each of which mkdocstrings replaces with an object's documentation."""

    def page(name: str, title: str, introduction: str, objects: list[str]) -> File:
        blocks = [f"# {title}", introduction, *(f"::: {path}" for path in objects)]
        return File.generated(config, f"reference/{name}.md", content="\n\n".join(blocks))

    for module, names in public_names().items():
        paths = [f"{module}.{name}" for name in sorted(names, key=str.lower)]
        yield page(module, module, f"Import these names from `{module}`.", paths)
    yield page(
        "supporting-types",
        "Supporting types",
        "Public calls take or give these. Their modules are private, and may move.",
        SUPPORTING_TYPES,
    )
