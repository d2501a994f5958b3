"""Three of the zoo's models in plain PyTorch, with the same sizes, dropout, loss and optimizer.

Like the zoo's, they compute the key projection and the output layers outside the time loop, and share an image among
its captions. They compute logits only for non-padding tokens.
"""

import warnings
from collections import defaultdict

import torch
from torch import nn
from torch.nn import functional

PAD = 0
START = 2
warnings.filterwarnings("ignore", "enable_nested_tensor")  # an inference-only fast path


class Transformer(nn.Module):
    def __init__(self, vocabulary_size, width, heads, layers, encoder_layers, feed_forward, dropout, pre_norm, **_):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.output = nn.Linear(width, vocabulary_size)
        self.embedding.weight = self.output.weight
        self.scale = width**0.5
        self.dropout = nn.Dropout(dropout)
        self.core = nn.Transformer(
            width, heads, encoder_layers, layers, feed_forward, dropout, batch_first=True, norm_first=pre_norm
        )
        for module in self.core.modules():  # The zoo has no dropout on attention weights or hidden units.
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
            elif isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = 0.0
        angles = torch.arange(1024.0)[:, None] * 10000 ** -(torch.arange(0, width, 2) / width)
        self.positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def embed_tokens(self, ids):
        return self.dropout(self.embedding(ids) * self.scale + self.positions[: ids.shape[1]])

    def run_core(self, source, previous_ids):
        return self.core(
            self.embed_tokens(source),
            self.embed_tokens(previous_ids),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(previous_ids.shape[1]),
            tgt_is_causal=True,
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
        )

    def forward(self, source, previous_ids, target_mask):
        return self.run_core(source, previous_ids)[target_mask], 0


class Additive(nn.Module):
    def __init__(self, query_width, key_width, units):
        super().__init__()
        self.from_query = nn.Linear(query_width, units, bias=False)
        self.from_key = nn.Linear(key_width, units)
        self.to_score = nn.Linear(units, 1, bias=False)

    def forward(self, query, keys, values, padding=None):
        """The queries of one source are in adjacent rows."""
        hidden = self.from_query(query).view(len(keys), -1, 1, keys.shape[-1]) + keys[:, None]
        scores = self.to_score(torch.tanh(hidden)).squeeze(-1)
        weights = (scores if padding is None else scores.masked_fill(padding[:, None], -torch.inf)).softmax(-1)
        return (weights @ values).flatten(0, 1), weights.flatten(0, 1)


class Bahdanau(nn.Module):
    def __init__(self, vocabulary_size, units, encoder_units, embedding, attention_units, maxout_units, dropout, **_):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.output = nn.Linear(maxout_units, vocabulary_size)
        self.embedding.weight = self.output.weight
        self.scale = embedding**0.5
        self.dropout = nn.Dropout(dropout)
        self.encoder = nn.GRU(embedding, encoder_units // 2, batch_first=True, bidirectional=True)
        self.to_initial_state = nn.Linear(encoder_units // 2, units)
        self.attention = Additive(units, encoder_units, attention_units)
        self.cell = nn.GRUCell(embedding + encoder_units, units)
        self.to_pairs = nn.Linear(units + encoder_units + embedding, 2 * maxout_units)

    def forward(self, source, previous_ids, target_mask):
        words, embedded = (self.dropout(self.embedding(ids) * self.scale) for ids in (source, previous_ids))
        padding = source == PAD
        packed = nn.utils.rnn.pack_padded_sequence(words, (~padding).sum(1), batch_first=True, enforce_sorted=False)
        values, final_state = self.encoder(packed)
        values = nn.utils.rnn.pad_packed_sequence(values, batch_first=True)[0].contiguous()
        keys = self.attention.from_key(values)
        state = torch.tanh(self.to_initial_state(final_state[1]))
        features = []
        for word in embedded.unbind(1):
            feature, state = self.run_core(word, state, keys, values, padding)
            features.append(feature)
        pairs = self.to_pairs(
            torch.cat([self.dropout(torch.stack(features, 1)[target_mask]), embedded[target_mask]], -1)
        )
        return self.dropout(torch.maximum(*pairs.chunk(2, -1))), 0

    def run_core(self, word, state, keys, values, padding):
        context, _ = self.attention(state, keys, values, padding)
        return torch.cat([state, context], -1), self.cell(torch.cat([word, context], -1), state)


class ShowAttendTell(nn.Module):
    def __init__(self, vocabulary_size, source_width, units, embedding, attention_units, dropout, **_):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.output = nn.Linear(embedding, vocabulary_size)
        self.to_initial_state = nn.Linear(source_width, 2 * units)
        self.dropout = nn.Dropout(dropout)
        self.attention = Additive(units, source_width, attention_units)
        self.gate = nn.Linear(units, 1)
        self.cell = nn.LSTMCell(embedding + source_width, units)
        self.deep_output = nn.Linear(units + source_width, embedding)

    def forward(self, source, previous_ids, target_mask):
        values = source.flatten(1, 2).float()
        embedded = self.dropout(self.embedding(previous_ids))
        keys = self.attention.from_key(values)
        features = []
        alignments = []
        initial_state = torch.tanh(self.to_initial_state(values.mean(1))).repeat_interleave(
            len(previous_ids) // len(values), 0
        )
        hidden, memory = initial_state.chunk(2, -1)
        values = values.to(keys.dtype)
        for word in embedded.unbind(1):
            feature, weights, hidden, memory = self.run_core(word, hidden, memory, keys, values)
            features.append(feature)
            alignments.append(weights)
        deep = torch.tanh(embedded[target_mask] + self.deep_output(self.dropout(torch.stack(features, 1)[target_mask])))
        coverage_penalty = (1 - (torch.stack(alignments, 1) * target_mask[..., None]).sum(1)).square().sum()
        return self.dropout(deep), coverage_penalty / target_mask.sum()

    def run_core(self, word, hidden, memory, keys, values):
        context, weights = self.attention(hidden, keys, values)
        context = torch.sigmoid(self.gate(hidden)) * context
        hidden, memory = self.cell(torch.cat([word, context], -1), (hidden, memory))
        return torch.cat([hidden, context], -1), weights, hidden, memory


class Muon(torch.optim.Optimizer):
    """Batched by shape, unlike `torch.optim.Muon`, and in bfloat16 only if the model is."""

    def __init__(self, matrices, dtype, lr, weight_decay):
        self.dtype = dtype
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            gradient = torch.stack([matrix.grad for matrix in group["params"]])
            group["momentum"] = 0.95 * group.get("momentum", 0) + gradient
            x = gradient.add_(group["momentum"], alpha=0.95)
            is_tall = gradient.shape[1] > gradient.shape[2]
            x = (x.mT if is_tall else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-15)
            x = x.to(self.dtype)
            for _ in range(4):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            rate = group["lr"] * 0.2 * max(x.shape[1:]) ** 0.5
            for matrix, direction in zip(group["params"], x.mT if is_tall else x, strict=True):
                matrix.mul_(1 - group["lr"] * group["decay"]).sub_(direction, alpha=rate)


def convert_batch(batch):
    """A zoo batch as (source, target) tensors, without padding rows and truncated to its longest sequence."""
    source = torch.tensor(batch["source"])
    target = torch.tensor(batch["target"])
    is_example = (target.view(len(source), -1) != PAD).any(1)
    target = target.view(len(source), -1, target.shape[1])[is_example].flatten(0, 1)
    source = source[is_example]
    return [ids[:, : (ids != PAD).sum(1).max()].contiguous() if ids.ndim == 2 else ids for ids in (source, target)]


def make_step(recipe, vocabulary_size, source_width, bfloat16, is_compiled):
    """A function that trains on one batch, and returns its number of target tokens."""
    model_class = {cls.__name__: cls for cls in (Transformer, Bahdanau, ShowAttendTell)}[recipe["model"]["name"]]
    model = model_class(vocabulary_size, source_width=source_width, **recipe["model"])
    muon_weights = []
    adamw_weights = []
    for weight in model.parameters():
        uses_muon = recipe["optimizer"] == "muon" and weight.ndim == 2 and len(weight) != vocabulary_size
        (muon_weights if uses_muon else adamw_weights).append(weight)
    rates = {"lr": recipe["learning_rate"] / 10, "weight_decay": recipe["weight_decay"]}  # as early in the warm-up
    optimizers = [torch.optim.AdamW(adamw_weights, fused=True, **rates)]
    if muon_weights:
        optimizers.append(Muon(muon_weights, torch.bfloat16 if bfloat16 else torch.float32, **rates))

    def compute_loss(features, labels):
        return functional.cross_entropy(model.output(features), labels, label_smoothing=recipe["label_smoothing"])

    if is_compiled:  # `run_core` is a whole Transformer, or one step of a recurrent decoder.
        model.run_core = torch.compile(model.run_core, dynamic=True)
        compute_loss = torch.compile(compute_loss, dynamic=True)

    def run_step(source, target):
        target_mask = target != PAD
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            features, penalty = model(source, functional.pad(target, (1, -1), value=START), target_mask)
            loss = compute_loss(features, target[target_mask].long())
        model.zero_grad()
        (loss + penalty).backward()
        nn.utils.clip_grad_norm_(model.parameters(), recipe["clip_norm"], foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        return int(target_mask.sum())

    return run_step
