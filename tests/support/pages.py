"""Snippets from the manual, so that tests run what readers copy."""

import re

from lab.processes import CHECKOUT


def snippet(page, containing, language=r"\w+"):
    """The one fenced block of docs/`page` that holds this text."""
    text = (CHECKOUT / "docs" / page).read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    [block] = [block for block in blocks if containing in block]
    return block
