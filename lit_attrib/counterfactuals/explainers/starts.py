"""Where a search starts, in a way that no other sample of the batch has a say in."""

import numpy as np
import torch
from torch import Tensor


def staggered(latents: Tensor, count: int) -> Tensor:
    """`count` copies (B, count, 11) of each latent, 0.01 apart so that they can go different ways."""
    return latents[:, None] + 0.01 * torch.arange(count, device=latents.device)[:, None]


def random_streams(latents: Tensor, seed: int) -> list[np.random.Generator]:
    """One for each sample, seeded by the sample itself."""
    return [np.random.default_rng([seed, *latent.view(np.uint32)]) for latent in latents.detach().cpu().numpy()]


def normal_noise(streams: list[np.random.Generator], count: int, like: Tensor) -> Tensor:
    """(B, count, 11) draws from N(0, 1), with the type and device of the latents `like`."""
    return like.new_tensor(np.array([stream.standard_normal((count, like.shape[-1])) for stream in streams]))
