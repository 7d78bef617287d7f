"""The embedding tables and the output layer, shared as a network's settings say."""

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.embedding import embedding_table
from fairseq_memfusion.models.config import NetworkConfig
from fairseq_memfusion.models.network import Vocabularies


def embedding_tables(
    config: NetworkConfig, sizes: Vocabularies
) -> tuple[nn.Embedding, nn.Embedding]:
    """The source's and the target's."""
    target = embedding_table(sizes.target_size, config.decoder_embed_dim, sizes.pad)
    if config.share_all_embeddings:
        return target, target
    return embedding_table(sizes.source_size, config.encoder_embed_dim, sizes.pad), target


def output_weight(config: NetworkConfig, target: nn.Embedding, dim: int) -> Tensor:
    if config.ties_output:
        return target.weight
    return nn.Parameter(torch.randn(target.num_embeddings, dim) * dim**-0.5)
