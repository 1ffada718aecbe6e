"""Fine-tune a Hugging Face language model, read its worst spans, and find the passages and tokens behind one.

python examples/language_model.py [TEXT_FILE] [--model distilbert/distilgpt2]

The model is downloaded once. Attributing through it takes several minutes on a CPU.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import lit_attrib


class FineTuning(LightningModule):
    def __init__(self, name):
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(name)  # under this name, it turns tokens into text for us
        self.model = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False).train()
        self.model.transformer.h[-1].attn.requires_grad_(True)

    def training_step(self, batch, batch_idx):
        return self.model(batch, labels=batch).loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.model(batch, labels=batch).loss)

    def configure_optimizers(self):
        return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], 3e-4)


parser = argparse.ArgumentParser()
parser.add_argument("text", nargs="?", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
arguments = parser.parse_args()

seed_everything(0)
module = FineTuning(arguments.model)
text = arguments.text.read_text(encoding="utf-8") if arguments.text else topics["specialnames"]
tokens = module.tokenizer(" ".join(text.split()), truncation=True, max_length=72 * 24)["input_ids"]
passages = list(torch.tensor(tokens).unfold(0, 24, 24))
train, queries = DataLoader(passages[8:], 8, shuffle=True), DataLoader(passages[:8], 8)
trainer = Trainer(max_epochs=1, devices=1, enable_checkpointing=False, callbacks=[lit_attrib.Diagnostics()])
trainer.fit(module, train, queries)
print("The worst spans are drawn in", *Path(trainer.log_dir).rglob("worst_spans.png"))

found = lit_attrib.blame(module, train, queries, num_errors=1)
query, blamed = found.errors.iloc[0], found.ranking.iloc[0]
print(f"The worst passage: {query['text']}\nMost to blame: {blamed['text']}")
by_token = lit_attrib.attribute_tokens(module, train, queries, sample=blamed["index"], query=query["query"])
print(by_token.nsmallest(5, "score").to_string(index=False))
