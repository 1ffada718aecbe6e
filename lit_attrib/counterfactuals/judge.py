"""Asking an explainer for counterfactuals, and trusting nothing about its answer."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_attrib.counterfactuals.atlas import SIDE
from lit_attrib.counterfactuals.explainers.base import ExplainerBase
from lit_attrib.counterfactuals.latents import DIMENSIONS
from lit_attrib.counterfactuals.metric import Outcomes, bounded, distinct, oracle
from lit_attrib.counterfactuals.problem import ExplanationProblem, checked_logits
from lit_attrib.exceptions import InputError


class Judge:
    def __init__(self, name: str, explainer: ExplainerBase, problem: ExplanationProblem) -> None:
        self.problem, self._name, self._explainer = problem, name, explainer
        self._range = [limit.cpu().numpy() for limit in problem.val_latents.aminmax(dim=0)]
        # An explainer may edit a tensor in place, or put the classifier in training mode. That must not move its score.
        self._lent = copy.deepcopy(problem)
        explainer.setup(self._lent)

    def __call__(self, samples: Tensor) -> tuple[Outcomes, list[int], dict[str, Tensor]]:
        """For these validation samples: each counterfactual's outcome, each sample's score, and the kept pictures."""
        classifier, generator = self.problem.classifier, self.problem.generator
        latents, logits = self.problem.val_latents[samples], self.problem.val_logits[samples]
        before = latents.cpu().numpy()
        after = bounded(before, self._ask(latents.clone(), logits.clone()), *self._range)
        edited = torch.from_numpy(after).to(latents.device)

        new_logits = checked_logits(classifier, generator, edited.flatten(0, 1)).view(*after.shape[:2], 2)
        classes, new_classes = (values.argmax(dim=-1).cpu().numpy() for values in (logits, new_logits))
        outcomes = Outcomes.of(classes[:, None], oracle(before)[:, None], new_classes, oracle(after))
        kept = [
            np.flatnonzero(successful)[distinct(latent, edits[successful])]
            for latent, edits, successful in zip(before, after, outcomes.successful, strict=True)
        ]
        scores = [len(columns) for columns in kept]
        if not any(scores):
            return outcomes, scores, {name: torch.empty(0, 1, SIDE, SIDE) for name in ("samples", "cfs")}
        rows, columns = np.repeat(np.arange(len(kept)), scores).tolist(), np.concatenate(kept).tolist()
        images = {"samples": generator(latents[rows]).cpu(), "cfs": generator(edited[rows, columns]).cpu()}
        return outcomes, scores, images

    def _ask(self, latents: Tensor, logits: Tensor) -> np.ndarray:
        lent, size = self._lent, len(latents)
        answer: Any = self._explainer.explain_batch(
            latents, logits, lent.generator(latents), lent.classifier, lent.generator
        )
        count = getattr(self._explainer, "num_explanations", None)
        wanted = f"a tensor (samples, num_explanations, latent), here ({size}, {count or 'k'}, {DIMENSIONS})"
        if not isinstance(answer, Tensor):
            raise InputError(f"The explainer {self._name} returned {type(answer).__name__}. It must return {wanted}.")
        shape = tuple(answer.shape)
        if len(shape) != 3 or shape != (size, count or shape[1] or 1, DIMENSIONS):
            raise InputError(f"The explainer {self._name} returned the shape {shape}. It must return {wanted}.")
        if not answer.isfinite().all():
            raise InputError(
                f"The explainer {self._name} returned NaN or infinity. Try smaller steps, and where it finds nothing, "
                "return the sample's own latent."
            )
        return answer.detach().cpu().double().numpy()
