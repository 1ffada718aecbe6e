"""The summary card: what was found, in plain words, at the top of TensorBoard."""

import re
import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from lit_attrib.reports.lds import BLUE

TAG = "0_summary/card"  # TensorBoard sorts by tag
CAVEATS = "caveats"  # the subject that is shown first

_WIDTH, _LINE, _CHARACTERS = 6.4, 0.245, 62  # in inches, and to a line


class Card:
    """The latest sentences about each subject. Test data and validation data are one subject, so the later wins."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, Sequence[str]]] = {CAVEATS: ("", [])}

    def put(self, subject: str, heading: str, sentences: Sequence[str]) -> None:
        self._said[re.sub(r"^(val|test)_", "", subject)] = heading, sentences

    def sections(self) -> dict[str, list[str]]:
        """By heading. What concerns the whole run has none, and comes first."""
        sections: dict[str, list[str]] = {}
        for heading, sentences in self._said.values():
            sections.setdefault(heading, []).extend(sentences)
        return {heading: sentences for heading, sentences in sections.items() if sentences}

    def markdown(self) -> str:
        blocks = []
        for heading, sentences in self.sections().items():
            blocks += [f"**{as_text(heading)}**"] if heading else []
            blocks.append("\n".join(f"- {as_text(sentence)}" for sentence in sentences))
        return "\n\n".join(blocks)

    def figure(self) -> Figure:
        """TensorBoard opens on a tab that shows pictures and no text."""
        lines: list[tuple[str, str]] = []
        for heading, sentences in self.sections().items():
            lines += [("heading", line) for line in textwrap.wrap(heading, _CHARACTERS - 8)]
            for sentence in sentences:
                wrapped = textwrap.wrap(sentence, _CHARACTERS)
                lines += [("more" if number else "first", line) for number, line in enumerate(wrapped)]
        figure = Figure((_WIDTH, _LINE * (len(lines) + 1)), dpi=130)
        for number, (kind, line) in enumerate(lines):
            height = 1 - (number + 1.2) / (len(lines) + 1)
            if kind == "heading":
                figure.text(0.01, height, line, fontsize=12.5, weight="bold", color=BLUE, parse_math=False)
            else:
                figure.text(0.04, height, line, fontsize=12.5, parse_math=False)
            if kind == "first":
                figure.text(0.01, height, "•", fontsize=12.5, color=BLUE)
        return figure


def as_text(text: str) -> str:
    """As numeric entities, no character of a user's can become Markdown or HTML."""
    return re.sub(r"[^A-Za-z0-9 ]", lambda match: f"&#{ord(match[0])};", text)
