import torch

from lit_attrib.counterfactuals.explainers import ExplainerBase


class Unchanged(ExplainerBase):
    def __init__(self, num_explanations=3):
        super().__init__()
        self.num_explanations = num_explanations

    def explain_batch(self, latents, logits, images, classifier, generator):
        return self.edit(latents[:, None].repeat(1, self.num_explanations, 1))

    def edit(self, latents):
        return latents


class Shaken(Unchanged):
    def edit(self, latents):
        return latents + torch.randn_like(latents)


def scores(benchmark, explainer, **options):
    benchmark.run(explainer, **options)
    return benchmark.summarize().iloc[-1].drop("explainer").to_dict()
