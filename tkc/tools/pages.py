"""Pages of HTML that load nothing else."""

import json
from importlib.resources import files
from string import Template


def self_contained_page(package: str, scripts: tuple[str, ...], data: object) -> bytes:
    """The package's `page.html`, with its `page.css`, its scripts and their data written into it."""
    template, style, *code = (
        (files(package) / name).read_text("utf-8") for name in ("page.html", "page.css", *scripts)
    )
    # With no `<` in it, no text can end the script element.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(template).substitute(style=style, script="\n".join(code), data=text).encode()
