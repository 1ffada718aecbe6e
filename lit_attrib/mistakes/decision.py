"""The last step of a shipped model: from its logits to calibrated probabilities, and to answers."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.metrics.thresholds import ALWAYS
from lit_attrib.storage.files import Format, PathLike, write_json
from lit_attrib.storage.stored import read_json

FORMAT = Format("lit_attrib.decision", 1)
ABSTAIN = -1


class Decision(nn.Module):
    """Called on logits, it gives calibrated probabilities. `calibrate` makes one.

    Thresholds are log-odds, which unlike probabilities do not round to 1. Every buffer but `temperature` has an entry
    for each column of the logits.

    Attributes:
        temperature: The logits are divided by it.
        bias: This is then added.
        offsets: Added only to decide. A yes-or-no output says yes above minus its offset.
        least_odds: An answer whose log-odds do not exceed this becomes an abstention.
        costs: For exclusive classes, (true class, answer). If given, the answer is the one of least expected cost.
        summary: What was fitted and promised, in words.
    """

    temperature: Tensor
    bias: Tensor
    offsets: Tensor
    least_odds: Tensor
    costs: Tensor | None

    def __init__(
        self, task: str, class_names: Sequence[str], temperature: float, bias: Any, summary: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.task, self.class_names, self.summary = task, list(class_names), list(summary)
        self.register_buffer("temperature", torch.tensor(temperature, dtype=torch.float32))
        self.register_buffer("bias", torch.tensor(bias, dtype=torch.float32))
        self.register_buffer("offsets", torch.zeros_like(self.bias))
        self.register_buffer("least_odds", torch.full_like(self.bias, ALWAYS))
        self.register_buffer("costs", None)

    def forward(self, logits: Tensor) -> Tensor:
        """Probabilities, shaped like the logits."""
        scaled = self.scaled(logits)
        return scaled.softmax(dim=-1) if self.task == "multiclass" else scaled.sigmoid()

    def decide(self, logits: Tensor) -> Tensor:
        """Class numbers, or 0 or 1 for each output of a binary or multi-label model; and -1 to abstain."""
        answers, odds = self.answers(logits)
        if self.task == "multiclass":
            return answers.where(odds > self.least_odds[answers], ABSTAIN)
        answers = answers.masked_fill(odds <= self.least_odds, ABSTAIN)
        return answers.squeeze(-1) if self.task == "binary" and answers.ndim > 1 else answers

    def answers(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The answers before any abstention, and the log-odds of each."""
        scaled = self.scaled(logits)
        if self.task != "multiclass":
            yes = scaled > -self.offsets
            return yes.long(), scaled.where(yes, -scaled)
        worth = scaled + self.offsets if self.costs is None else -(scaled.softmax(dim=-1) @ self.costs.to(scaled))
        best = worth.argmax(dim=-1, keepdim=True)
        return best[..., 0], scaled.gather(-1, best)[..., 0] - scaled.scatter(-1, best, -torch.inf).logsumexp(dim=-1)

    def scaled(self, logits: Tensor) -> Tensor:
        """The calibrated logits, in at least float32."""
        if self.task != "binary" and logits.shape[-1] != len(self.bias):
            raise InputError(f"This decision takes logits (..., {len(self.bias)}), not {tuple(logits.shape)}.")
        return logits.to(torch.promote_types(logits.dtype, torch.float32)) / self.temperature + self.bias

    def extra_repr(self) -> str:
        return "\n".join(self.summary)

    def save(self, path: PathLike) -> None:
        """Write a JSON file."""
        about = {"format": str(FORMAT), "task": self.task, "class_names": self.class_names, "summary": self.summary}
        write_json(path, about | {name: value.tolist() for name, value in self.named_buffers()})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        stored = read_json(path, FORMAT)
        try:
            decision = cls(*(stored[name] for name in ("task", "class_names", "temperature", "bias", "summary")))
            if "costs" in stored:
                decision.costs = torch.zeros(2 * decision.bias.shape)
            decision.load_state_dict({name: torch.tensor(stored[name]) for name, _ in decision.named_buffers()})
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is no whole decision ({one_line(error)}). Save it again.") from error
        return decision
