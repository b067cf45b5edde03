"""The shape of a transformer, and the weights and operations that follow from it."""

from dataclasses import dataclass, field, fields
from typing import Any

from workbench.checks import flag, number, whole_number
from workbench.errors import WorkbenchError
from workbench.notices import Noted, Notice

USUAL_HEAD_WIDTH = 128
_MAY_BE_ZERO = ("dense_layers", "shared_experts", "rope_width")


@dataclass(frozen=True)
class ModelShape(Noted):
    """A decoder-only transformer, dense or with a mixture of experts. Norms, biases and routers are not counted.

    Attributes:
        layers: Transformer layers, dense and expert ones together.
        hidden: The width of the residual stream.
        mlp_hidden: The inner width of the MLP, or of one expert.
        sequence: Tokens in one sequence.
        vocabulary: Rows of the embedding.
        experts, experts_per_token: Routed experts; 1 and 1 for a dense model.
        key_value_share: Key-value heads over query heads.
        gated_mlp: Whether an MLP has three matrices (gate, up and down) or two.
        heads, head_width: Query heads and the width of each. By default they fill `hidden`.
        tied_embeddings: Whether the output layer uses the input embedding's weights.
        dense_layers, dense_mlp_hidden: How many layers before the expert layers have one MLP, and its inner width.
        shared_experts: Experts that every token passes, on its own GPU.
        key_value_rank, query_rank: For latent attention, the widths to which keys and values, and queries, are
            compressed.
        rope_width, value_width: For latent attention, what a head's queries and keys have beyond `head_width`, and
            the width of its values.
        attention_window, windowed_layers: For sliding-window attention, the most tokens that one token sees, and how
            many layers have that limit; by default all.
        notices: What `wb.read_model_config` assumed or doubted. They are also in `assumptions` and `warnings`.

    >>> llama = wb.ModelShape(126, 16384, 53248, sequence=8192, vocabulary=128_256, key_value_share=8 / 128)
    >>> round(llama.parameters / 1e9, 1)
    405.8
    """

    layers: int
    hidden: int
    mlp_hidden: int
    sequence: int
    vocabulary: int = 128_000
    experts: int = 1
    experts_per_token: int = 1
    key_value_share: float = 1.0
    gated_mlp: bool = True
    heads: int | None = None
    head_width: int | None = None
    tied_embeddings: bool = False
    dense_layers: int = 0
    dense_mlp_hidden: int | None = None
    shared_experts: int = 0
    key_value_rank: int | None = None
    query_rank: int | None = None
    rope_width: int = 0
    value_width: int | None = None
    attention_window: int | None = None
    windowed_layers: int | None = None
    notices: tuple[Notice, ...] = field(default=(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.type is bool:
                object.__setattr__(self, each.name, flag(value, each.name))
            elif each.name != "notices" and (value is not None or each.default is not None):
                object.__setattr__(self, each.name, _size(value, each.name))
        if self.experts_per_token > self.experts:
            raise WorkbenchError(f"experts_per_token is {self.experts_per_token}, but experts is only {self.experts}.")
        if self.dense_layers > self.layers:
            raise WorkbenchError(f"dense_layers is {self.dense_layers}, but layers is only {self.layers}.")
        if self.experts == 1 and (self.dense_layers or self.shared_experts or self.dense_mlp_hidden):
            raise WorkbenchError("dense_layers, dense_mlp_hidden and shared_experts need experts above 1.")
        if self.windowed_layers and (self.attention_window is None or self.windowed_layers > self.layers):
            raise WorkbenchError("windowed_layers needs an attention_window, and cannot be more than layers.")
        if self.key_value_rank is None and (self.query_rank or self.rope_width or self.value_width):
            raise WorkbenchError(
                "query_rank, rope_width and value_width describe latent attention. Give key_value_rank."
            )
        if self.key_value_rank and (self.heads is None or self.key_value_share != 1):
            raise WorkbenchError("Latent attention (key_value_rank) needs heads, and takes no key_value_share.")

    @property
    def head_count(self) -> float:
        """`heads`, or as many as fill `hidden`."""
        return self.heads or self.hidden / (self.head_width or USUAL_HEAD_WIDTH)

    @property
    def query_width(self) -> float:
        """Of one token's queries, in all heads together."""
        plain = self.head_count * self.head_width if self.head_width else self.hidden
        return plain + self.head_count * self.rope_width

    @property
    def attended_width(self) -> float:
        """Of what attention gives for one token, in all heads together."""
        if self.value_width:
            return self.head_count * self.value_width
        return self.query_width - self.head_count * self.rope_width

    @property
    def key_value_width(self) -> float:
        """Of one token's keys and values together."""
        return self.key_value_share * (self.query_width + self.attended_width)

    @property
    def attention_parameters(self) -> float:
        """In one layer: the query, key, value and output matrices, or their latent factors."""
        queries = self.hidden * self.query_width
        if self.query_rank:
            queries = self.query_rank * (self.hidden + self.query_width)
        keys_and_values = self.hidden * self.key_value_width
        if self.key_value_rank:  # The rotary part of a key is shared by all heads and is not compressed.
            expanded = self.key_value_width - self.head_count * self.rope_width
            keys_and_values = self.hidden * (self.key_value_rank + self.rope_width) + self.key_value_rank * expanded
        return float(queries + keys_and_values + self.attended_width * self.hidden)

    @property
    def mlp_matrices(self) -> int:
        """Three in a gated MLP, and two in a plain one."""
        return 3 if self.gated_mlp else 2

    @property
    def mlp_parameters(self) -> float:
        """In one layer's MLP, or in one expert."""
        return float(self.mlp_matrices * self.hidden * self.mlp_hidden)

    @property
    def expert_layers(self) -> int:
        """The layers that have routed experts."""
        return self.layers - self.dense_layers if self.experts > 1 else 0

    @property
    def embedding_parameters(self) -> float:
        """In the input and output embeddings together."""
        return (1.0 if self.tied_embeddings else 2.0) * self.vocabulary * self.hidden

    @property
    def parameters(self) -> float:
        """In the whole model."""
        return self._layer_parameters(self.experts) + self.embedding_parameters

    @property
    def active_parameters(self) -> float:
        """Those that one token meets, with the embeddings."""
        return self._layer_parameters(self.experts_per_token) + self.embedding_parameters

    @property
    def score_flops_per_token(self) -> float:
        """In one layer's causal attention, forward: a token sees half of the sequence on average, or its window."""
        return self._score_flops_per_token(self.sequence)

    @property
    def forward_flops_per_token(self) -> float:
        """Two for each weight that a token is multiplied by, and the causal attention scores."""
        return 2 * self._multiplied_parameters + self.layers * self.score_flops_per_token

    def kv_bytes_per_token(self, value_bytes: float = 2) -> float:
        """What one more token adds to the KV cache, over all layers. Those with a sliding window do not grow.

        Args:
            value_bytes: The size of one value: 2 for BF16, 1 for FP8.

        Returns:
            The bytes of one whole copy, however tensor ranks divide or repeat it.

        >>> wb.ModelShape(80, 8192, 28672, sequence=8192, key_value_share=8 / 64).kv_bytes_per_token()
        327680.0
        """
        growing_layers = self.layers - self._limited_layers
        return growing_layers * self._cached_width * number(value_bytes, "value_bytes", positive=True)

    def _cached_values(self, tokens: Any) -> Any:
        """Of a sequence of this length, or of each in an array. A windowed layer keeps only its window."""
        return (self.layers * tokens - self._limited_layers * self._past_window(tokens)) * self._cached_width

    @property
    def _cached_width(self) -> float:
        return float(self.key_value_rank + self.rope_width if self.key_value_rank else self.key_value_width)

    @property
    def _limited_layers(self) -> int:
        return (self.windowed_layers or self.layers) if self.attention_window else 0

    def _past_window(self, sequence: Any) -> Any:
        excess = sequence - (self.attention_window or 0)
        return excess * (excess > 0)

    def _score_flops_per_token(self, sequence: Any) -> Any:
        unseen = self._limited_layers / self.layers * self._past_window(sequence) ** 2
        return (sequence - unseen / sequence) * (self.query_width + self.attended_width)

    @property
    def _multiplied_parameters(self) -> float:
        """The active ones, less the input embedding, which is only looked up."""
        return self._layer_parameters(self.experts_per_token) + self.vocabulary * self.hidden

    def _layer_parameters(self, routed_experts: int) -> float:
        dense = self.mlp_matrices * self.hidden * (self.dense_mlp_hidden or self.mlp_hidden)
        return (
            self.layers * self.attention_parameters
            + (self.layers - self.expert_layers) * dense
            + self.expert_layers * (routed_experts + self.shared_experts) * self.mlp_parameters
        )


def _size(value: object, name: str) -> float:
    if name == "key_value_share":
        checked, most = number(value, name, positive=True), 1.0
    else:
        checked, most = whole_number(value, name, least=0 if name in _MAY_BE_ZERO else 1), 1e9
    if checked > most:
        raise WorkbenchError(f"{name} is {value}, more than any model has. Check the number.")
    return checked
