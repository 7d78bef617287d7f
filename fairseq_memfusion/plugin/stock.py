"""Turns `transformer_baseline` into fairseq's own `transformer`, and back."""

import re
from argparse import Namespace
from dataclasses import fields
from typing import Any

import torch
from fairseq import options
from fairseq.models.transformer import TransformerConfig as StockConfig
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.blocks import ACTIVATIONS
from fairseq_memfusion.models.config import flag
from fairseq_memfusion.models.families import build_network, configure
from fairseq_memfusion.models.network import Annotations, Network, Vocabularies
from fairseq_memfusion.models.transformer_config import TransformerConfig
from fairseq_memfusion.text.dictionary import EOS, PAD

BASELINE = "transformer_baseline"
_ONLY_OURS = ("memory", "fusion", "key_word_share", "layer_fusion", "right_to_left")
_SHARED_SETTINGS = [f.name for f in fields(TransformerConfig) if not f.name.startswith(_ONLY_OURS)]
_ONLY_STOCKS = (
    *("encoder_learned_pos", "decoder_learned_pos", "no_token_positional_embeddings"),
    *("no_scale_embedding", "layernorm_embedding", "no_decoder_final_norm"),
    *("no_cross_attention", "cross_self_attention", "adaptive_input", "adaptive_softmax_cutoff"),
)
_NAMES = {
    r"^output_weight": "decoder.output_projection.weight",
    r"embedding\.table": "embed_tokens",
    r"coder\.norm": "coder.layer_norm",
    r"self_attention\.norm": "self_attn_layer_norm",
    r"source_attention\.norm": "encoder_attn_layer_norm",
    r"feed_forward\.norm": "final_layer_norm",
    r"feed_forward\.expand": "fc1",
    r"feed_forward\.contract": "fc2",
    r"self_attention\.attention": "self_attn",
    r"source_attention\.attention": "encoder_attn",
    r"\.out\.": ".out_proj.",
}


def stock_names(name: str) -> list[str]:
    """Of the weights that one of our network's holds, one under the other."""
    for ours, theirs in _NAMES.items():
        name = re.sub(ours, theirs, name)
    if fused := re.search("query_key_value|key_value|query", name):
        return [name.replace(fused[0], f"{part[0]}_proj") for part in fused[0].split("_")]
    return [name]


def from_stock(model: Any) -> tuple[Network, TransformerConfig]:
    if not isinstance(model, TransformerModelBase):
        raise InputError(f"its model is a {type(model).__name__}: of fairseq's, only a transformer")
    stock: Any = StockConfig.from_namespace(getattr(model, "args", None) or model.cfg)
    for name in _ONLY_STOCKS:
        if getattr(stock, name, None):
            raise InputError(f"it was trained with {flag(name)}, which {BASELINE} lacks")
    if str(stock.activation_fn) not in ACTIVATIONS:
        raise InputError(f"it has --activation-fn {stock.activation_fn}, which {BASELINE} lacks")
    settings = {name: getattr(stock, name) for name in _SHARED_SETTINGS}
    config = configure(BASELINE, **settings | {"activation_fn": str(stock.activation_fn)})
    sizes = len(model.encoder.dictionary), len(model.decoder.dictionary)
    network = build_network(BASELINE, config, Vocabularies(*sizes, PAD, EOS)).eval()
    theirs = model.state_dict()
    try:
        network.load_state_dict(
            {k: torch.cat([theirs[part] for part in stock_names(k)]) for k in network.state_dict()}
        )
        _require_same_logits(network, model.eval())
    except (KeyError, RuntimeError, AssertionError):
        raise InputError(f"it was trained with an option that {BASELINE} lacks") from None
    return network, config


def require_stock_shape(config: Any) -> None:
    if getattr(config, "memory", None) != "none" or config.layer_fusion != "none":
        raise InputError(f"fairseq has no such model: --format fairseq takes only {BASELINE}")
    if config.right_to_left:
        raise InputError("fairseq would give a right-to-left model's words backwards")


def stock_checkpoint(network: Network, config: Any, task: Any) -> dict[str, Any]:
    """As old-style `args`, which both fairseq and CTranslate2's converter read."""
    words = [".", "--arch", "transformer", "-s", task.cfg.source_lang, "-t", task.cfg.target_lang]
    for name in _SHARED_SETTINGS:
        value = getattr(config, name)
        words += [flag(name)] * value if isinstance(value, bool) else [flag(name), str(value)]
    args: Namespace = options.parse_args_and_arch(options.get_training_parser(), words)
    model = TransformerModelBase.build_model(StockConfig.from_namespace(args), task).eval()
    weights = model.state_dict()
    for name, weight in network.state_dict().items():
        names = stock_names(name)
        for part, rows in zip(names, weight.chunk(len(names)), strict=True):
            weights[part].copy_(rows)
    _require_same_logits(network, model)
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}}
    return {
        "args": args,
        "model": weights,
        "optimizer_history": [history | {"num_updates": 0}],
        "extra_state": {"train_iterator": {"epoch": 1}},
    }


@torch.no_grad()
def _require_same_logits(network: Network, model: Any) -> None:
    tokens: Tensor = torch.tensor([[EOS, 4, 5, 4, EOS]])
    ours = network.logits(tokens, network.encode(tokens, Annotations()))[0]
    theirs = model(tokens, torch.tensor([tokens.size(1)]), tokens)[0]
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=2e-3)
