import torch
from torch import Tensor, nn
from torch.nn import functional

from facebench.losses.base import ClassCounts, Loss


class Softmax(Loss):
    """A plain linear classifier: nothing is normalised."""

    def __init__(self, class_counts: ClassCounts, dim: int) -> None:
        super().__init__(class_counts, dim)
        self.bias = nn.Parameter(torch.zeros(len(self.weight)))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(embeddings.to(self.weight.dtype), self.weight, self.bias)
        return functional.cross_entropy(logits, labels)
