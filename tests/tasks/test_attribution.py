"""Losses, curvature and targets of samples with several labels, against autograd; and Hugging Face's own models."""

import pytest
import torch
from torch.func import functional_call, jacrev
from torch.nn import functional as F
from torch.utils.data import DataLoader

import lit_attrib as la
from lit_attrib.attribution import curvature
from tests.callbacks.helpers import validate
from tests.tasks.modules import CASES, Module
from tests.toys import margins, trained


def flat_gradient(value, module):
    weights = [p for p in module.parameters() if p.requires_grad]
    return torch.cat([one.flatten() for one in torch.autograd.grad(value, weights, materialize_grads=True)])


def cells(name, outputs, labels):
    """The outputs and labels of the labelled cells."""
    if name == "language":
        outputs, labels = outputs[:, :-1], labels[:, 1:]
    outputs = outputs.movedim(1, -1) if name == "segmentation" else outputs[:, 0] if name == "dice" else outputs
    known = (labels >= 0) & (labels != 255)
    return outputs[known], labels[known]


def summed_loss_and_margin(name, module, sample):
    outputs = module.net(sample[0][None])
    z, y = cells(name, outputs, sample[1][None])
    if name in ("multi-label", "dice"):
        loss = module.loss(outputs, sample[1][None]) * (len(y) if name == "multi-label" else 1)
        return loss, (z * (2 * y - 1)).mean()
    p = z.softmax(1)[range(len(y)), y]
    return -p.log().sum(), (p / (1 - p)).log().mean()


@pytest.mark.parametrize("name", ["multi-label", "language", "segmentation", "dice"])
def test_grad_dot_follows_each_samples_own_loss_whatever_its_padding(name):
    case = CASES[name]
    module, train, queries = case.make_module(), case.loader(9, batch_size=4), case.loader(3, seed=1)
    pulls, targets = (
        torch.stack([flat_gradient(summed_loss_and_margin(name, module, one)[part], module) for one in data.dataset])
        for part, data in enumerate([train, queries])
    )
    found, expected = la.attribute("grad_dot", module, train, queries).values, -pulls @ targets.T
    torch.testing.assert_close(found / found.norm(), expected / expected.norm(), atol=1e-4, rtol=1e-3)
    assert name == "multi-label" or abs(found.norm() / expected.norm() - 1) < 1e-3


@pytest.mark.parametrize("name", ["segmentation", "dice"])
def test_the_random_curvature_of_pixels_nears_the_exact_one(name, monkeypatch):
    monkeypatch.setattr(curvature, "_DRAWS", 600)
    case = CASES[name]
    loss = F.cross_entropy if name == "segmentation" else F.binary_cross_entropy_with_logits
    module, train = case.make_module(), case.loader(4, batch_size=400)
    module.loss = lambda z, y: loss(*cells(name, z, y))
    (x, y), sizes = train.dataset.tensors, {key: p.shape for key, p in module.net.named_parameters()}

    def outputs(flat):
        parts = flat.split([size.numel() for size in sizes.values()])
        return functional_call(
            module.net, {key: part.view(sizes[key]) for key, part in zip(sizes, parts, strict=True)}, x
        )

    def summed(flat, rows=slice(None)):
        return loss(*cells(name, outputs(flat)[rows], y[rows]), reduction="sum")

    weights = torch.cat([p.detach().flatten() for p in module.parameters()])
    hessian = jacrev(jacrev(summed))(weights) / 4  # of a linear model, and so its Gauss-Newton matrix
    pulls = torch.stack([jacrev(summed)(weights, slice(n, n + 1)) for n in range(4)])
    targets = pulls / torch.tensor([len(cells(name, outputs(weights)[[n]], y[[n]])[1]) for n in range(4)])[:, None]
    expected = pulls @ torch.linalg.solve(hessian + 0.1 * torch.eye(len(weights)), targets.T) / 4
    found = la.attribute("influence", module, train, train, "loss", damping=0.1).values
    assert (found - expected).norm() < 0.08 * expected.norm()


class Hub(Module):
    """It returns the model's logits with the batch's own labels, which a causal model's loss has shifted."""

    def __init__(self, make_net):
        super().__init__(make_net, None)

    def training_step(self, batch, batch_idx):
        return self.net(**batch).loss

    def validation_step(self, batch, batch_idx):
        return {"logits": self.net(**batch).logits, "labels": batch["labels"]}


def hub_model(name):
    import transformers as hf

    bert = {
        "vocab_size": 12,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    t5 = {
        "vocab_size": 12,
        "d_model": 8,
        "d_kv": 4,
        "d_ff": 8,
        "num_layers": 1,
        "num_heads": 1,
        "decoder_start_token_id": 0,
    }
    return {
        "causal": lambda: hf.GPT2LMHeadModel(
            hf.GPT2Config(vocab_size=12, n_positions=8, n_embd=8, n_layer=1, n_head=1)
        ),
        "masked": lambda: hf.BertForMaskedLM(hf.BertConfig(**bert, max_position_embeddings=8)),
        "tagging": lambda: hf.BertForTokenClassification(
            hf.BertConfig(**bert, id2label=dict(enumerate(["O", "B", "I"])))
        ),
        "sequence to sequence": lambda: hf.T5ForConditionalGeneration(hf.T5Config(**t5)),
    }[name]


@pytest.mark.parametrize("name", ["causal", "masked", "tagging", "sequence to sequence"])
def test_hugging_face_models(name, no_pictures):
    tokens, module = torch.randint(1, 12, (6, 7)), Hub(hub_model(name)).eval()
    labels = {"masked": tokens.masked_fill(torch.arange(7) % 3 > 0, -100), "tagging": tokens % 3, "causal": tokens}
    labels = labels.get(name, tokens[:, 2:].flip(1))
    samples = [{"input_ids": a, "labels": b} for a, b in zip(tokens, labels, strict=True)]
    data = DataLoader(samples, 4)
    losses = [module.net(**batch).loss for batch in DataLoader(samples, 1)]

    figures = validate(monitor := la.Diagnostics(), data, module)
    assert figures["perplexity"] == pytest.approx(torch.stack(losses).mean().exp().item(), rel=1e-5)
    assert name != "tagging" or monitor.table.class_names == ["O", "B", "I"]
    gradients = torch.stack([flat_gradient(loss, module) for loss in losses])
    scores = la.attribute("grad_dot", module, data, data, "loss")
    expected = gradients @ gradients.T * len(monitor.table) / 6
    assert scores.details["loss"] == "cross_entropy" and (scores.values - expected).norm() < 1e-3 * expected.norm()
    by_token = la.attribute_tokens(module, data, data, sample=1, query=0, damping=1.0)
    whole = la.attribute("ekfac", module, data, data, damping=1.0).values[1, 0]
    assert by_token["score"].sum() == pytest.approx(whole.item(), rel=1e-2)


def test_blame_explains_one_label():
    case = CASES["multi-label"]
    train, queries = case.loader(24), case.loader(30, seed=1)
    module, (x, y) = trained(case.make_module(), train, 1), queries.dataset.tensors
    found = la.blame(module, train, queries, attributor="grad_dot", cell=("b", "not b"))
    missed = ((y[:, 1] == 1) & (module.net(x)[:, 1] < 0)).nonzero()[:, 0]
    assert set(found.errors["query"]) == set(missed.tolist()) and set(found.errors["prediction"]) == {"not b"}
    of_label = la.attribute("grad_dot", module, train, queries, lambda z, y: z[:, 1]).values
    torch.testing.assert_close(found.scores.values, of_label[:, found.errors["query"].tolist()])


def test_blame_explains_the_wrong_tokens():
    case = CASES["tagging"]
    module, queries = case.make_module(), case.loader(6, seed=1, batch_size=4)
    for error in la.blame(module, case.loader(8), queries, attributor="grad_dot").errors.to_dict("records"):
        tokens, tags = queries.dataset[error["query"]]
        logits = module.net(tokens)
        assert error["margin"] == pytest.approx(margins(logits, tags)[logits.argmax(1) != tags].mean().item(), rel=1e-4)
        assert error["text"] == " ".join(module.vocab[token] for token in tokens)
