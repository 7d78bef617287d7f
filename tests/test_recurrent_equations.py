"""The recurrent models against their equations, written out a sentence and a token at a time."""

import math
import random

import pytest
import torch
from torch.testing import assert_close
from toys import EOS, PAD, build, logits, ragged_batch, sentences, toy_task

from fairseq_memfusion.layers.additive_attention import SyntaxAttention
from fairseq_memfusion.layers.attention import RelativeSelfAttention
from fairseq_memfusion.layers.layout import Layout, Memory
from fairseq_memfusion.layers.order import reversal
from fairseq_memfusion.layers.recurrent import DECODER_CELLS, ENCODER_CELLS
from fairseq_memfusion.layers.tree import tree_distances
from fairseq_memfusion.models.network import Annotations

ONE_LAYER = ["--encoder-layers", "1", "--decoder-layers", "1"]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)


@pytest.fixture
def task():
    return toy_task(annotated=True)


def affine(layer, x):
    return layer.weight @ x + (0 if layer.bias is None else layer.bias)


def cell_step(cell, x, state):
    """One token of one sentence, by the textbook."""
    w, u, *biases = cell.parameters()
    if not biases:  # an encoder's LSTM keeps its bias as a last column
        w, biases = w[:, :-1], (w[:, -1], 0)
    new, old = w @ x + biases[0], u @ state[0] + biases[1]
    if cell.mode == "LSTM":
        i, f, g, o = (new + old).chunk(4)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
    if cell.mode == "GRU":
        r, z, _ = (new + old).sigmoid().chunk(3)
        return ((1 - z) * (new.chunk(3)[2] + r * old.chunk(3)[2]).tanh() + z * state[0],)
    return ((new + old).tanh(),)


def run_cell(cell, inputs, state=None):
    zero = torch.zeros(cell.hidden_size, dtype=inputs.dtype)
    state, outputs = state or (zero, zero), []
    for x in inputs:
        state = cell_step(cell, x, state)
        outputs.append(state[0])
    return torch.stack(outputs), state


def two_way(layer, inputs):
    forward, backward = run_cell(layer[0].cell, inputs), run_cell(layer[1].cell, inputs.flip(0))
    states = torch.cat([forward[0], backward[0].flip(0)], dim=1)
    return states, torch.cat([forward[1][0], backward[1][0]])


def assert_same_gradients(found, expected, inputs):
    assert_close(found, expected)
    direction = torch.randn_like(found)
    assert_close(*(torch.autograd.grad(y, inputs, direction) for y in (found, expected)))


@pytest.mark.parametrize("kind", ENCODER_CELLS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("packed", [True, False], ids=["packed", "as on a GPU"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_encoder_cell_reads_no_padding(kind, reverse, packed, dtype):
    layer, mask = ENCODER_CELLS[kind](5, 6, reverse).to(dtype), torch.rand(6, 9) < 0.7
    grid = torch.randn(6, 9, 5, dtype=dtype, requires_grad=True)
    layout, turn = Layout(mask, packed), (lambda x: x.flip(0)) if reverse else (lambda x: x)
    rows, last = layer.read(layout.pack(grid), layout)
    alone = [run_cell(layer.cell, turn(row[real])) for row, real in zip(grid, mask, strict=True)]
    found = torch.cat([layout.unpack(rows)[mask], *last])
    ends = [torch.stack(part) for part in zip(*(state for _, state in alone), strict=True)]
    expected = torch.cat([*(turn(states) for states, _ in alone), *ends])
    assert_same_gradients(found, expected, [grid, *layer.parameters()])


@pytest.mark.parametrize("kind", DECODER_CELLS)
@pytest.mark.parametrize("dim", [6, 420])
def test_a_decoder_cell_goes_on_from_a_state(kind, dim):
    layer, mask = DECODER_CELLS[kind](5, dim).double(), torch.rand(6, 9) < 0.7
    grid, *start = (
        torch.randn(shape, dtype=torch.double, requires_grad=True)
        for shape in [(6, 9, 5), *[(6, dim)] * layer.state_parts]
    )
    layout = Layout(mask)
    found = layout.unpack(layer(layout.pack(grid), layout, tuple(start)))[mask]
    alone = [run_cell(layer.cell, grid[i, mask[i]], [x[i] for x in start])[0] for i in range(6)]
    assert_same_gradients(found, torch.cat(alone), [grid, *start, *layer.parameters()])


def test_reversal_leaves_padding_and_the_end_mark_in_place():
    source = torch.tensor([[PAD, PAD, 7, 8, 9, EOS], [7, 8, EOS, PAD, PAD, PAD], [PAD] * 5 + [EOS]])
    assert source.gather(1, reversal(source, PAD, EOS)).tolist() == [
        [PAD, PAD, 9, 8, 7, EOS],
        [8, 7, EOS, PAD, PAD, PAD],
        [PAD] * 5 + [EOS],
    ]
    for _ in range(50):
        source = torch.randint(PAD, 8, (5, random.randint(1, 12)))
        for row, turned in zip(source, source.gather(1, reversal(source, PAD, EOS)), strict=True):
            is_word = (row != PAD) & (row != EOS)
            assert torch.equal(turned[~is_word], row[~is_word])
            assert torch.equal(turned[is_word], row[is_word].flip(0))


def test_sutskever_starts_each_decoder_layer_from_the_reversed_source(task):
    model = build(task, "lstm_sutskever")
    net, (source, previous) = model.network, sentences([6, 4])
    x = net.encoder.table(torch.cat([source[:-1].flip(0), source[-1:]]))
    y = net.decoder.table(previous)
    for reader, writer in zip(net.encoder.layers, net.decoder.layers, strict=True):
        x, state = run_cell(reader[0].cell, x)
        y, _ = run_cell(writer.cell, y, state)
    assert_close(logits(model, source[None], previous[None])[0], y @ net.output_weight.T, **CLOSE)


@pytest.mark.parametrize("layers", [ONE_LAYER, []], ids=["one layer", "two"])
def test_the_residual_adds_exactly_the_embedding_and_no_parameter(task, layers):
    plain = build(task, "lstm_sutskever", *layers)
    residual = build(task, "lstm_residual_sutskever", *layers)
    counts = [sum(p.numel() for p in model.parameters()) for model in (plain, residual)]
    assert counts[0] == counts[1]
    residual.load_state_dict(plain.state_dict())
    inputs = ragged_batch(task)["net_input"]
    previous, net = inputs["prev_output_tokens"], plain.network
    term = net.decoder.table(previous) @ net.output_weight.T
    difference = residual(**inputs)[0] - plain(**inputs)[0]
    assert_close(difference[previous != PAD], term[previous != PAD], **CLOSE)


@pytest.mark.parametrize(
    ("given", "second"), [("0.08", 0.08), ("0.08,0.06", 0.06), ("0.08,default", None)]
)
def test_each_layer_starts_in_its_own_range(task, given, second):
    net = build(task, "lstm_sutskever", "--uniform-init", given, scramble=False).network
    upper = [p for side in (net.encoder, net.decoder) for p in side.layers[1].parameters()]
    for parameter in net.parameters():
        bound = second if any(parameter is p for p in upper) else 0.08
        largest = parameter.abs().max()
        assert 0.9 * bound < largest <= bound if bound else largest > 0.9 * 32**-0.5


def test_a_fixed_vector_starts_the_decoder_and_is_read_at_every_step(task):
    model = build(task, "bigru_seq2seq", *ONE_LAYER)
    net, (source, previous) = model.network, sentences([6, 4])
    _, vector = two_way(net.encoder.layers[0], net.encoder.table(source))
    inputs = torch.cat([net.decoder.table(previous), vector.expand(5, -1)], dim=1)
    y, _ = run_cell(net.decoder.layers[0].cell, inputs, [affine(net.decoder.bridge, vector).tanh()])
    assert_close(logits(model, source[None], previous[None])[0], y @ net.output_weight.T, **CLOSE)


def energies(attention, state, annotations):
    query = affine(attention.query, state)
    hidden = [(query + affine(attention.key, h)).tanh() for h in annotations]
    return torch.stack(hidden) @ attention.score


def test_bahdanau_attention_over_words_and_their_parts_of_speech(task):
    model = build(task, "bigru_pos", *ONE_LAYER)
    net, (source, previous) = model.network, sentences([6, 4])
    encoder, decoder, tags = net.encoder, net.decoder, torch.tensor([1, 4, 4, 2, 5, 1, 3])
    readings = (
        two_way(encoder.layers[0], encoder.table(source)),
        two_way(encoder.tags, encoder.tag_table(tags)),
    )
    annotations, summary = (torch.cat(parts, dim=-1) for parts in zip(*readings, strict=True))
    state, expected = affine(decoder.bridge, summary).tanh(), []
    for e in decoder.table(previous):
        context = energies(decoder.attention, state, annotations).softmax(0) @ annotations
        (state,) = cell_step(decoder.layers[0].cell, torch.cat([e, context]), [state])
        output = affine(decoder.read_out, torch.cat([state, context])).tanh()
        expected.append(net.output_weight @ output)
    analysis = tags[None, :, None] * torch.tensor([1, 0, 0])
    found = model(source[None], None, previous[None], src_analysis=analysis)[0][0]
    assert_close(found, torch.stack(expected), **CLOSE)


def test_the_multichannel_memory_and_its_gates(task):
    encoder = build(task, "bigru_multichannel", *ONE_LAYER).network.encoder
    parts = encoder.multichannel

    def read(way, embedded, order):
        slots, state, states = list(embedded), torch.zeros(32), {}
        for t in order:
            query = affine(way.query, state)
            weights = torch.stack([slot @ query / math.sqrt(32) for slot in slots]).softmax(0)
            recalled = sum(w * slot for w, slot in zip(weights, slots, strict=True))
            (state,) = cell_step(way.gru.cell, embedded[t], [recalled])
            erase, add = affine(way.write, state).chunk(2)
            slots = [
                slot * (1 - w * erase.sigmoid()) + w * add.tanh()
                for w, slot in zip(weights, slots, strict=True)
            ]
            states[t] = state
        return torch.stack([states[t] for t in sorted(order)]), torch.stack(slots)

    def blend(gate, a, b):
        y = affine(gate, torch.cat([a, b])).sigmoid()
        return y * a + (1 - y) * b

    source = ragged_batch(task)["net_input"]["src_tokens"]
    (found,) = encoder(source, Annotations()).memories
    for row, annotations in zip(source, found.layout.unpack(found.rows), strict=True):
        embedded = encoder.table(row[row != PAD])
        order = range(len(embedded))
        ways = map(read, parts.directions, [embedded] * 2, [order, order[::-1]])
        states, slots = (torch.cat(pair, dim=1) for pair in zip(*ways, strict=True))
        expected = [
            blend(parts.embedding_gate, torch.cat([e, e]), blend(parts.memory_gate, m, h))
            for e, m, h in zip(embedded, slots, states, strict=True)
        ]
        assert_close(annotations[row != PAD], torch.stack(expected), **CLOSE)


def test_relative_positions_follow_shaw():
    attention, reach = RelativeSelfAttention(8, heads=2, reach=2), 2
    mask = torch.tensor([[1] * 7, [0, 0, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0]]).bool()
    grid, layout = torch.randn(3, 7, 8), Layout(mask)
    found = layout.unpack(attention(layout.pack(grid), layout))
    keys, values = attention.relative_keys.weight, attention.relative_values.weight
    for row, real, outputs in zip(grid, mask, found, strict=True):
        projected = torch.stack([affine(attention.query_key_value, x) for x in row[real]])
        for i, output in enumerate(outputs[real]):
            heads = []
            for q, k, v in projected.view(-1, 3, 2, 4).permute(2, 1, 0, 3):
                rows = [max(-reach, min(reach, j - i)) + reach for j in range(len(k))]
                weights = ((k + keys[rows]) @ q[i] / math.sqrt(4)).softmax(0)
                heads.append(weights @ (v + values[rows]))
            assert_close(output, affine(attention.out, torch.cat(heads)), **CLOSE)


def random_tree(word_count, chain=False):
    """Each token's (word, head), the edges between any two tokens, and the depth."""
    order = random.sample(range(word_count), word_count)
    parent = {order[0]: order[0]}
    for n, word in enumerate(order[1:], 1):
        parent[word] = order[n - 1] if chain else random.choice(order[:n])

    def path(word):
        return {word} if parent[word] == word else {word} | path(parent[word])

    owners = [word for word in range(word_count) for _ in range(random.choice([1, 1, 2]))]
    tokens = [(owners.index(word), owners.index(parent[word])) for word in owners]
    edges = [[len(path(a) ^ path(b)) for b in owners] for a in owners]
    return torch.tensor(tokens), torch.tensor(edges), max(len(path(w)) for w in order) - 1


def padded_trees(trees):
    width = max(len(tokens) for tokens, _, _ in trees)
    analysis = torch.zeros(len(trees), width, 3, dtype=torch.long)
    mask = torch.zeros(len(trees), width, dtype=torch.bool)
    for i, (tokens, _, _) in enumerate(trees):
        start = random.choice([0, width - len(tokens)])
        mask[i, start : start + len(tokens)] = True
        analysis[i, mask[i], 1:] = tokens
    return analysis, mask


def test_tree_distances_count_edges_between_words():
    for _ in range(30):
        trees = [random_tree(random.randint(1, 20), chain=n == 0) for n in range(4)]
        analysis, mask = padded_trees(trees)
        distances, depths = tree_distances(analysis[..., 1], analysis[..., 2], mask)
        for (_, edges, depth), real, found, deep in zip(
            trees, mask, distances, depths, strict=True
        ):
            assert (found[real][:, real].tolist(), deep) == (edges.tolist(), depth)


def test_syntax_weights_fall_with_tree_distance_and_end_at_the_depth():
    attention, beams = SyntaxAttention(6, 5), 3
    attention.place_score.data *= 4
    trees = [random_tree(count) for count in (1, 2, 5, 9, 12, 12)]
    analysis, mask = padded_trees(trees)
    grid, states, layout = torch.randn(*mask.shape, 5), torch.randn(6 * beams, 6), Layout(mask)
    contexts, found = attention(states, attention.keys(Memory(layout.pack(grid), layout), analysis))
    cut_off = 0
    for index, state in enumerate(states):
        (_, edges, depth), real = trees[index // beams], mask[index // beams]
        annotations, depth = grid[index // beams, real], max(depth, 1)
        share = (attention.place_score @ affine(attention.place, state).tanh()).sigmoid()
        d, sigma = edges[round((len(edges) - 1) * share.item())], depth / 2
        weights = energies(attention, state, annotations).exp() * (-(d**2) / (2 * sigma**2)).exp()
        weights = weights * (d <= depth) / (weights * (d <= depth)).sum()
        assert_close(found[index, real], weights)
        assert not found[index, real][d > depth].any()
        assert_close(contexts[index], weights @ annotations)
        cut_off += (d > depth).sum()
    assert cut_off > 10
