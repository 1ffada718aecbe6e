"""The summary card: what was found, in plain words, for findings.md and the top of a logger's page."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from lit_attrib.reports.style import BLUE
from lit_attrib.reports.terminal import printable

FINDINGS = "findings.md"
TAG = "0_summary/card"  # TensorBoard sorts by tag
RUN, CAVEATS = "run", "caveats"  # the subjects that are shown first: the caveats of a run, and of a pass

_SIZE, _LINE = 28, 35  # in pixels


class Card:
    """The latest sentences about each subject. Test data and validation data are one subject, so the later wins."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, Sequence[str]]] = {subject: ("", []) for subject in (RUN, CAVEATS)}

    def put(self, subject: str, heading: str, sentences: Sequence[str]) -> None:
        self._said[re.sub(r"^(val|test)_", "", subject)] = heading, sentences

    def adopt(self, other: "Card") -> None:
        """What `other` says about subjects on which this card is silent."""
        self._said |= {
            subject: said for subject, said in other._said.items() if not self._said.get(subject, ("", []))[1]
        }

    def sections(self) -> dict[str, list[str]]:
        """By heading. What concerns the whole run has none, and comes first."""
        general = [sentence for heading, sentences in self._said.values() if not heading for sentence in sentences]
        sections = {"": general}
        for heading, sentences in self._said.values():
            sections.setdefault(heading, []).extend(sentence for sentence in sentences if sentence not in general)
        return {heading: sentences for heading, sentences in sections.items() if sentences}

    def findings(self) -> list[dict[str, Any]]:
        """For findings.json, where each keeps its subject so that the viewer can lead to its evidence."""
        return [
            {"subject": subject, "heading": heading, "sentences": list(sentences)}
            for subject, (heading, sentences) in self._said.items()
            if sentences
        ]

    def markdown(self, escape: Callable[[str], str]) -> str:
        blocks = []
        for heading, sentences in self.sections().items():
            blocks += [f"**{escape(heading)}**"] if heading else []
            blocks.append("\n".join(f"- {escape(sentence)}" for sentence in sentences))
        return "\n\n".join(blocks)

    def document(self) -> str:
        """The text of findings.md."""
        return f"# Findings\n\n{self.markdown(_as_readable_text) or 'Nothing was measured that has a finding.'}\n"

    def picture(self) -> Image.Image:
        """TensorBoard opens on a tab that shows pictures and no text, in a box that a long card would outgrow."""
        sections = self.sections()
        length = sum(len(sentence) for sentences in sections.values() for sentence in sentences)
        characters = max(56, round(math.sqrt(7 * length)))
        lines: list[tuple[str, str]] = []
        for heading, sentences in sections.items():
            lines += [("heading", line) for line in textwrap.wrap(heading, characters)]
            for sentence in sentences:
                wrapped = textwrap.wrap(sentence, characters)
                lines += [("more" if number else "first", line) for number, line in enumerate(wrapped)]
        # By Pillow, in a tenth of matplotlib's time: every new sentence redraws the card.
        font = ImageFont.truetype(findfont("DejaVu Sans"), _SIZE)
        widest = max((font.getlength(line) for _, line in lines), default=0)
        picture = Image.new("RGB", (int(widest) + _SIZE + 4, _LINE * len(lines) + 4), "white")
        draw = ImageDraw.Draw(picture)
        for number, (kind, line) in enumerate(lines):
            if kind != "more":
                draw.text((0, _LINE * number), line if kind == "heading" else "•", BLUE, font)
            if kind != "heading":
                draw.text((_SIZE, _LINE * number), line, "black", font)
        # TensorBoard shrinks a picture by dropping pixels, and whole strokes would go with them.
        return picture.filter(ImageFilter.GaussianBlur(0.8))


def as_text(text: str) -> str:
    """As numeric entities, no character of a user's can become Markdown or HTML."""
    return re.sub(r"[^A-Za-z0-9 ]", lambda match: f"&#{ord(match[0])};", text)


def _as_readable_text(text: str) -> str:
    r"""The same for a file that is also read as it is, so only what has a meaning in Markdown gets a backslash.

    >>> print(_as_readable_text("<b> is 9.5% (of *all*)"))
    \<b\> is 9.5% (of \*all\*)
    """
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)", r"\\\g<0>", printable(text))
