"""Benchmark, which asks an explainer for counterfactuals and scores them."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.classifier import FrozenClassifier, trained_classifier
from lit_attrib.counterfactuals.data import VAL_SIZE, GlyphData
from lit_attrib.counterfactuals.explainers.base import ExplainerBase
from lit_attrib.counterfactuals.explainers.registry import make_explainer
from lit_attrib.counterfactuals.glyphs import DIMENSIONS, SIDE
from lit_attrib.counterfactuals.loggers import BasicLogger
from lit_attrib.counterfactuals.metric import FIGURES, SCORE_ERROR, Outcomes, Tally, bounded, distinct, oracle
from lit_attrib.counterfactuals.problem import LEVELS, ExplanationProblem, checked_logits, pose, samples_to_explain
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.options import whole_number
from lit_attrib.reports.progress import bars
from lit_attrib.retrain.devices import has_float64, named_device
from lit_attrib.storage.files import PathLike


class Benchmark:
    """Scores counterfactual explainers by how many different edits they find on which a classifier and the truth part.

    Args:
        batch_size: How many samples an explainer gets at once. On a CPU it changes no figure of our classifier.
        num_workers: Unused, as the data is in memory. It is there for scripts written for Bex.
        n_samples: How many samples to explain at each of eight levels of confidence. 0 explains all 4,000.
        corr_level: How often a sample's font gives its label away: 0.5 or 0.95.
        n_corr: How many fonts do so: 6 or 10.
        seed: Decides the data, the classifier and the explainers' draws.
        logger: BasicLogger or a subclass, of which each run makes one; or None, to write nothing.
        data_path: Where trained classifiers are kept; by default in the user's cache folder.
        download: Unused, as nothing is downloaded.
        classifier: One of your own, trained on `GlyphData`, from images (N, 1, 32, 32) to logits (N, 2).
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        batch_size: int = 12,
        num_workers: int = 8,
        n_samples: int = 100,
        corr_level: float = 0.95,
        n_corr: int = 10,
        seed: int = 0,
        logger: Callable[..., BasicLogger] | None = BasicLogger,
        data_path: PathLike | None = None,
        download: bool = True,
        *,
        classifier: nn.Module | None = None,
    ) -> None:
        self._batch_size, self._n_samples = whole_number("batch_size", batch_size, least=1), _per_level(n_samples)
        if logger is not None and not callable(logger):
            raise InputError("logger must be a class such as BasicLogger, of which each run makes one, or None.")
        if classifier is not None and not isinstance(classifier, nn.Module):
            raise InputError(f"classifier must be a trained torch.nn.Module, not {classifier!r}.")
        self._logger, self._data = logger, GlyphData(n_corr=n_corr, corr_level=corr_level, seed=seed)
        if classifier is None:
            classifier = FrozenClassifier(trained_classifier(self._data, data_path))
        self._classifier = classifier
        self._rows: list[dict[str, Any]] = []

    @torch.inference_mode(False)
    def run(
        self,
        explainer: str | type[ExplainerBase],
        output_path: PathLike | None = None,
        device: str | torch.device = "",
        **kwargs: Any,
    ) -> None:
        """Score one explainer, given by name or as a class, whose constructor gets `kwargs`.

        The logger writes to `output_path`. An empty `device` means CUDA if there is any.
        """
        where = named_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if not has_float64(where):
            raise InputError(f"The explainers search in float64, which {where} lacks. Use device='cpu'.")
        with seeded(self._data.seed), _arithmetic(one_thread=isinstance(self._classifier, FrozenClassifier)):
            name, method = make_explainer(explainer, kwargs)
            judge = _Judge(name, method, pose(self._data, self._classifier, where))
            samples = samples_to_explain(judge.problem.val_logits, self._data.val_labels, self._n_samples)
            logger = self._logger and self._logger(self._attributes(name, method), output_path)
            tally = Tally()
            with bars(shown=True) as bar:
                advance = bar(name, len(samples))
                for batch in samples.split(self._batch_size):
                    outcomes, scores, images = judge(batch)
                    tally.add(outcomes, scores)
                    if logger:
                        logger.accumulate(Tally().add(outcomes, scores).defined_figures(), images)
                    advance(len(batch))
            self._rows.append({"explainer": name} | tally.summary())  # first, so that a failing logger loses nothing
            if logger:
                logger.summary = tally.summary()
                logger.log()

    def runs(self, exp_list: Iterable[Mapping[str, Any]], **kwargs: Any) -> None:
        """Call `run` with each mapping's arguments, and with `kwargs` where it has none of that name."""
        for arguments in exp_list:
            if not isinstance(arguments, Mapping) or "explainer" not in arguments:
                raise InputError(f"runs takes dicts such as {{'explainer': 'dive', 'lr': 0.1}}, not {arguments!r}.")
            self.run(**{**kwargs, **arguments})

    def summarize(self) -> pd.DataFrame:
        """A row for each run so far."""
        return pd.DataFrame(self._rows, columns=["explainer", *FIGURES, SCORE_ERROR])

    def _attributes(self, name: str, method: ExplainerBase) -> dict[str, Any]:
        setting = {key: getattr(self._data, key) for key in ("n_corr", "corr_level", "seed")}
        ours = {"explainer": name, **setting, "batch_size": self._batch_size, "num_samples": self._n_samples}
        plain = {key: value for key, value in vars(method).items() if isinstance(value, str | int | float)}
        return ours | {key: value for key, value in plain.items() if key not in ours and not key.startswith("_")}


@contextmanager
def _arithmetic(*, one_thread: bool) -> Iterator[None]:
    threads = torch.get_num_threads()
    # Our classifier's steps are so short that threads which share a core with anything else do little but wait.
    torch.set_num_threads(1 if one_thread else threads)
    strict = torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
    if strict:  # as a Trainer may have left it; on CUDA, grid_sample has no deterministic gradient
        torch.use_deterministic_algorithms(False)
    try:
        # TF32 is coarse enough to flip an unsure sample that no one has edited.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(threads)
        if strict:
            torch.use_deterministic_algorithms(True)


def _per_level(n_samples: int) -> int:
    most = VAL_SIZE // len(LEVELS)
    if isinstance(n_samples, int) and n_samples < 0:
        return 0
    if whole_number("n_samples", n_samples, least=0) > most:
        raise InputError(f"n_samples is per level of confidence, so at most {most}, not {n_samples}. 0 takes all.")
    return int(n_samples)


class _Judge:
    """Asks an explainer for counterfactuals, and trusts nothing about its answer."""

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
