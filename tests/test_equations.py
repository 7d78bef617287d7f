"""Each architecture against the papers' equations, written out for one sentence with no padding.

Nothing here calls the layers under test: it reads their weights by name.
"""

import math
from collections import Counter

import pytest
import torch
from torch.testing import assert_close
from toys import NORM_BEFORE, build, sentences, toy_task

HEADS, LAYERS, DIM = 4, 2, 32


class Paper:
    def __init__(self, model, norm_before):
        self.w = {k.removeprefix("network."): v for k, v in model.state_dict().items()}
        self.before = norm_before

    def affine(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def norm(self, name, x):
        centred = x - x.mean(1, keepdim=True)
        scaled = centred / (centred.pow(2).mean(1, keepdim=True) + 1e-5).sqrt()
        return scaled * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def final_norm(self, name, x):
        return self.norm(name, x) if self.before else x

    def add_norm(self, name, x, sublayer):
        if self.before:
            return x + sublayer(self.norm(f"{name}.norm", x))
        return self.norm(f"{name}.norm", x + sublayer(x))

    def embed(self, side, tokens):
        rates = [10000 ** (-i / (DIM / 2 - 1)) for i in range(DIM // 2)]
        places = range(2, len(tokens) + 2)
        waves = [[f(p * rate) for f in (math.sin, math.cos) for rate in rates] for p in places]
        return self.w[f"{side}.embedding.table.weight"][tokens] * DIM**0.5 + torch.tensor(waves)

    def attention(self, name, x, memory=None, causal=False):
        def sublayer(x):
            if memory is None:
                q, k, v = self.affine(f"{name}.attention.query_key_value", x).chunk(3, 1)
            else:
                q = self.affine(f"{name}.attention.query", x)
                k, v = self.affine(f"{name}.attention.key_value", memory).chunk(2, 1)
            heads = []
            for qh, kh, vh in zip(*(m.chunk(HEADS, 1) for m in (q, k, v)), strict=True):
                weights = (qh @ kh.T / math.sqrt(DIM / HEADS)).exp()
                weights = weights.tril() if causal else weights
                heads.append(weights / weights.sum(1, keepdim=True) @ vh)
            return self.affine(f"{name}.attention.out", torch.cat(heads, 1))

        return self.add_norm(name, x, sublayer)

    def feed_forward(self, name, x):
        def sublayer(x):
            return self.affine(f"{name}.contract", self.affine(f"{name}.expand", x).clamp(min=0))

        return self.add_norm(name, x, sublayer)

    def encoder_layers(self, name, x):
        outputs = []
        for i in range(LAYERS):
            x = self.attention(f"{name}.layers.{i}.self_attention", x)
            x = self.feed_forward(f"{name}.layers.{i}.feed_forward", x)
            outputs.append(x)
        return outputs

    def gru(self, name, xs):
        w, u, b, c = (
            self.w[f"{name}.cell.{part}_l0"].chunk(3)
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        h, states = torch.zeros(len(b[0])), []
        for x in xs:
            r, z = (torch.sigmoid(w[i] @ x + b[i] + u[i] @ h + c[i]) for i in (0, 1))
            h = z * h + (1 - z) * torch.tanh(w[2] @ x + b[2] + r * (u[2] @ h + c[2]))
            states.append(h)
        return torch.stack(states)

    def second_memory(self, kind, x, outputs, key_words):
        if kind == "layers":
            shares = self.w["encoder.memory.mix.scores"].softmax(0)
            x = sum(share * h for share, h in zip(shares, outputs, strict=True))
        elif kind == "keywords":
            x = self.encoder_layers("encoder.memory", x[key_words])[-1]
        else:
            for name in (f"encoder.memory.layers.{i}" for i in range(LAYERS)):
                h = self.gru(f"{name}.grus.0", x)
                if kind == "two-way gru":
                    h = torch.cat([h, self.gru(f"{name}.grus.1", x.flip(0)).flip(0)], 1)
                x = self.attention(f"{name}.self_attention", x + h if kind == "residual gru" else h)
        return self.final_norm("encoder.memory.norm", x)

    def fuse(self, kind, name, g, m):
        if kind == "mean":
            return (g + m) / 2
        if kind == "cat":
            return torch.cat([g, m], 1) @ self.w[f"{name}.merge.weight"].T
        if kind == "gate":
            y = torch.sigmoid(self.affine(f"{name}.gate", torch.cat([g, m], 1)))
            return y * g + (1 - y) * m
        m = self.final_norm(f"{name}.memory_norm", m)
        return self.attention(f"{name}.block", g, m, causal=True)

    def stack_output(self, kind, side, outputs):
        x, name = outputs[-1], f"{side}.layer_fusion"
        if kind == "mean":
            x = sum(outputs) / LAYERS
        elif kind == "linear":
            x = self.affine(f"{name}.merge", torch.cat(outputs, 1))
        elif kind == "gate":
            odds = [self.affine(f"{name}.gates.{i}", h).exp() for i, h in enumerate(outputs)]
            x = sum(odd * h for odd, h in zip(odds, outputs, strict=True)) / sum(odds)
        return self.final_norm(f"{side}.norm", x)

    def logits(self, source, previous, key_words, memory=None, fusion=None, layers=None):
        x = self.embed("encoder", source)
        outputs = self.encoder_layers("encoder", x)
        s = self.stack_output(layers, "encoder", outputs)
        r = self.second_memory(memory, x, outputs, key_words) if memory else None
        y, outputs = self.embed("decoder", previous), []
        for name in (f"decoder.layers.{i}" for i in range(LAYERS)):
            t = self.attention(f"{name}.self_attention", y, causal=True)
            y = self.attention(f"{name}.source_attention", t, s)
            if memory:
                m = self.attention(f"{name}.memory_attention", t, r)
                y = self.fuse(fusion, f"{name}.fusion", y, m)
            y = self.feed_forward(f"{name}.feed_forward", y)
            outputs.append(y)
        return self.stack_output(layers, "decoder", outputs) @ self.w["output_weight"].T


def highest_idf(task, source, count):
    training = task.dataset("train").src
    documents = Counter(token for sentence in training for token in set(sentence.tolist()))
    idf = [math.log(len(training) / documents[token]) for token in source.tolist()]
    return sorted(sorted(range(len(source)), key=lambda place: -idf[place])[:count])


CASES = {
    "transformer_baseline": {},
    "transformer_memgru_cat": {"memory": "gru", "fusion": "cat"},
    "transformer_memgru_cat --memory-bidirectional": {"memory": "two-way gru", "fusion": "cat"},
    "transformer_memgru_cat --memory-residual": {"memory": "residual gru", "fusion": "cat"},
    "transformer_memgru_gate": {"memory": "gru", "fusion": "gate"},
    "transformer_memgru_mean": {"memory": "gru", "fusion": "mean"},
    "transformer_memgru_attn": {"memory": "gru", "fusion": "attn"},
    "transformer_vector_fusion": {"memory": "layers", "fusion": "cat"},
    "transformer_key_fusion": {"memory": "keywords", "fusion": "cat"},
    "transformer_layerfuse_mean": {"layers": "mean"},
    "transformer_layerfuse_linear": {"layers": "linear"},
    "transformer_layerfuse_gate": {"layers": "gate"},
}


@pytest.mark.parametrize("norm_before", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_logits_follow_the_equations(case, norm_before):
    task = toy_task()
    model = build(task, *case.split(), *(NORM_BEFORE if norm_before else []))
    source, previous = sentences([9, 6], seed=3)
    key_words = highest_idf(task, source, count=3)  # 30% of ten tokens
    expected = Paper(model, norm_before).logits(source, previous, key_words, **CASES[case])
    assert_close(model(source[None], None, previous[None])[0][0], expected, atol=1e-4, rtol=1e-4)


def test_with_norm_before_concatenation_starts_as_an_identity_path():
    model = build(toy_task(), "transformer_memgru_cat", *NORM_BEFORE, scramble=False)
    x = torch.randn(5, DIM)
    for layer in model.network.decoder.layers:
        assert_close(layer.fusion(x, x, None, None), x)
