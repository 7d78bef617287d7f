"""Patches that let `--fp16` and `--bf16` train on any device."""

from typing import Any

import torch
from fairseq import options
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat import master_weights
from fairseq_memfusion.plugin.compat.wrapping import around

# Updates with no overflow after which the loss scale doubles. Each try may cost one batch.
SCALE_WINDOW = 512


def _take_bf16_without_a_tpu() -> None:
    """fairseq's `--bf16` switches on TPU mode, though its trainer needs none for bfloat16."""

    @around(options, "parse_args_and_arch")
    def _(parse: Any, parser: Any, input_args: Any = None, *more: Any, **kwargs: Any) -> Any:
        def as_typed() -> Any:
            return parser.parse_known_args(input_args)[0]

        try:
            parsed = parse(parser, input_args, *more, **kwargs)
        except ValueError as error:
            if "--fp16 and --tpu" in str(error) and not as_typed().tpu:
                raise InputError("give only one of --fp16 and --bf16") from None
            raise
        args = parsed[0] if isinstance(parsed, tuple) else parsed
        if getattr(args, "bf16", False):
            args.tpu = as_typed().tpu
        return parsed


def _keep_matrices_where_needed() -> None:
    """fairseq's fp16 wrapper flattens all parameters into one vector. Muon, Adafactor and some
    others need their shapes."""
    build = FP16Optimizer.build_optimizer.__func__

    def build_optimizer(cls: type, cfg: Any, params: Any, **kwargs: Any) -> Any:
        if cfg.optimizer._name != "muon":
            try:
                return build(cls, cfg, params, **kwargs)
            except RuntimeError as error:
                if "does not support flat params" not in str(error):
                    raise
        cfg.common.fp16_no_flatten_grads = True
        return build(cls, cfg, params, **kwargs)

    FP16Optimizer.build_optimizer = classmethod(build_optimizer)


def _fix_the_scale_window() -> None:
    """fairseq waits 16,384 batches, divided among the devices, before it raises the loss scale.
    That depends on the hardware, and a short run never gets back what its first updates lost."""

    @around(FP16Optimizer, "__init__")
    def _(start: Any, self: Any, cfg: Any, *args: Any, **kwargs: Any) -> None:
        if cfg.common.fp16_scale_window is None:
            cfg.common.fp16_scale_window = SCALE_WINDOW
        start(self, cfg, *args, **kwargs)


def _recover_from_overflow_on_a_cpu() -> None:
    """After an overflow fairseq calls `.cuda()` on a zero, whatever device it trains on."""

    @around(Trainer, "train_step")
    def _(step: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.cuda or not self.cfg.common.fp16:
            return step(self, *args, **kwargs)
        tensor_type: Any = torch.Tensor
        to_cuda, tensor_type.cuda = tensor_type.cuda, tensor_type.cpu
        try:
            return step(self, *args, **kwargs)
        finally:
            tensor_type.cuda = to_cuda


def _avoid_cudnn_attention() -> None:
    """On recent GPUs torch prefers cuDNN's half-precision attention, which builds a plan for each
    new shape. That takes longer than many updates, and few of our batches share a shape."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def apply_patches() -> None:
    _take_bf16_without_a_tpu()
    _keep_matrices_where_needed()
    _fix_the_scale_window()
    _recover_from_overflow_on_a_cpu()
    _avoid_cudnn_attention()
    master_weights.apply_patches()
