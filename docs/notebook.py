"""Writes examples/tutorial.ipynb from tutorial.md. `make docs` runs this, and a test fails if the two differ."""

import json
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent
NOTEBOOK = DOCS.parent / "examples" / "tutorial.ipynb"


def notebook() -> str:
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    cells = []
    for number, text in enumerate(re.split(r"^```python\n(.*?)^```$", page, flags=re.DOTALL | re.MULTILINE)):
        if number % 2:
            cell = {"cell_type": "code", "execution_count": None, "outputs": []}
        else:
            cell, text = {"cell_type": "markdown"}, re.sub(r"\]\((?!https?:|\.\./)", "](../docs/", text)
        cells.append(cell | {"id": f"cell-{number}", "metadata": {}, "source": text.strip().splitlines(keepends=True)})
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    content = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(content, indent=1) + "\n"


if __name__ == "__main__":
    NOTEBOOK.write_text(notebook(), encoding="utf-8")
