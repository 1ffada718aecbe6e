"""What an explainer may know about a setting, and which samples it must explain."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.data import GlyphData, correlated_fonts
from lit_attrib.counterfactuals.glyphs import DIMENSIONS, SIDE, atlas
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import private_copy

Generator = Callable[[Tensor], Tensor]

LEVELS = (-0.9, -0.6, -0.4, -0.1, 0.1, 0.4, 0.6, 0.9)  # of the label minus the probability of class 1
CHUNK = 500  # images that are classified at once
_CONTRACT = f"It must map images (N, 1, {SIDE}, {SIDE}) in [-1, 1] to finite logits (N, 2)."


@dataclass(frozen=True)
class ExplanationProblem:
    """One setting and its classifier, on the run's device."""

    classifier: nn.Module  # in eval mode, with frozen weights
    generator: Generator
    train_latents: Tensor  # (16000, 11)
    val_latents: Tensor  # (4000, 11)
    val_logits: Tensor  # (4000, 2)
    correlated_fonts: Tensor  # (2, n_corr / 2, 3): each class's embeddings, which only a reference may look at
    seed: int


def pose(data: GlyphData, classifier: nn.Module, device: torch.device) -> ExplanationProblem:
    """The problem holds copies, so the data and the classifier stay where and as they were."""
    classifier = private_copy(classifier).eval().requires_grad_(False).to(device, torch.float32)
    generator = copy.deepcopy(data.generator).to(device)
    fonts = atlas().fonts[torch.tensor(correlated_fonts(data.n_corr))].to(device)
    train, val = data.train_latents.to(device, copy=True), data.val_latents.to(device, copy=True)
    logits = checked_logits(classifier, generator, val)
    return ExplanationProblem(classifier, generator, train, val, logits, fonts, data.seed)


def logits_at(latents: Tensor, classifier: nn.Module, generator: Generator) -> Tensor:
    """From latents (..., 11) to logits (..., 2)."""
    parts = [classifier(generator(part)) for part in latents.reshape(-1, DIMENSIONS).split(CHUNK)]
    return torch.cat(parts).view(*latents.shape[:-1], 2)


@torch.no_grad()
def checked_logits(classifier: nn.Module, generator: Generator, latents: Tensor) -> Tensor:
    """For latents (N, 11). A NaN would otherwise count as a class."""
    parts = []
    for images in map(generator, latents.split(CHUNK)):
        try:
            logits = classifier(images)
        except (RuntimeError, ValueError, TypeError) as error:
            raise InputError(f"The classifier fails on the images ({one_line(error)}). {_CONTRACT}") from error
        if not isinstance(logits, Tensor) or logits.shape != (len(images), 2):
            found = f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(f"The classifier returned {found} for {len(images)} images. {_CONTRACT}")
        if not logits.isfinite().all():
            raise InputError(f"The classifier returned NaN or infinity. {_CONTRACT}")
        parts.append(logits)
    return torch.cat(parts)


def require_gradients(problem: ExplanationProblem) -> None:
    """Without them, a descent would follow its other terms alone, and score 0 for no visible reason."""
    if not problem.classifier(problem.generator(problem.val_latents[:2].clone().requires_grad_())).requires_grad:
        raise InputError(
            "This explainer needs gradients, and none pass through the classifier. Take no_grad and detach out of "
            "its forward, or use gs or stylex."
        )


def samples_to_explain(logits: Tensor, labels: Tensor, per_level: int) -> Tensor:
    """The positions of right and wrong, sure and unsure predictions, none twice; of all, if `per_level` <= 0."""
    if per_level <= 0:
        return torch.arange(len(labels))
    residuals = labels - logits.cpu().double().softmax(dim=1)[:, 1]
    picks = []
    for level in LEVELS:
        picks.append((residuals - level).abs().argsort(stable=True)[:per_level])
        residuals[picks[-1]] = torch.inf
    return torch.stack(picks, dim=1).flatten()  # the levels take turns, so the first batches' pictures show them all
