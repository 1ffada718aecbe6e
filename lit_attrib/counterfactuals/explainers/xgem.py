"""xGEM (Joshi et al., 2018)."""

from lit_attrib.counterfactuals.explainers.dive import Dive


class Xgem(Dive):
    """Descends towards the other class while staying near the image: Dive with no mask, lasso or diversity."""

    def __init__(
        self, num_explanations: int = 10, lr: float = 0.1, num_iters: int = 50, reconstruction_weight: float = 1e-3
    ) -> None:
        super().__init__(
            num_explanations,
            lr,
            num_iters,
            diversity_weight=0,
            lasso_weight=0,
            reconstruction_weight=reconstruction_weight,
            method="none",
        )
