"""An explainer of your own, scored on a classifier of your own, beside the two references."""

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch import nn
from torch.nn import functional as F

from lit_attrib import counterfactuals as bex


class Perceptron(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(32 * 32, 128), nn.ReLU(), nn.Linear(128, 2))

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch, batch_idx):
        images, labels = batch
        return F.cross_entropy(self(images), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class BestOfMany(bex.explainers.ExplainerBase):
    """Tries random edits of all but the character, and keeps those that most favour the other class."""

    def __init__(self, num_explanations=10, tries=50):
        super().__init__()
        self.num_explanations, self.tries = num_explanations, tries

    @torch.no_grad()
    def explain_batch(self, latents, logits, images, classifier, generator):
        edited = latents[:, None].repeat(1, self.tries, 1)
        edited[..., 3:6] += torch.randn_like(edited[..., 3:6])
        edited[..., 7:] += 0.25 * torch.randn_like(edited[..., 7:])
        chances = classifier(generator(edited.flatten(0, 1))).softmax(dim=1).view(len(latents), self.tries, 2)
        unchanged = chances.take_along_dim(logits.argmax(dim=1).view(-1, 1, 1), dim=2)
        return edited.take_along_dim(unchanged.topk(self.num_explanations, dim=1, largest=False).indices, dim=1)


seed_everything(0)
setting, module = {"n_corr": 6, "corr_level": 0.95, "seed": 0}, Perceptron()
trainer = Trainer(max_epochs=5, devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(module, bex.GlyphData(**setting).train_dataloader())

benchmark = bex.Benchmark(**setting, n_samples=10, classifier=module)
benchmark.run(BestOfMany, output_path="runs/best_of_many", tries=30)
benchmark.runs({"explainer": name, "output_path": f"runs/{name}"} for name in ["random", "IS"])
print(benchmark.summarize().round(2).to_string(index=False))
