"""The negative log-likelihood of a mixture of diagonal Gaussians whose parameters are linear in a hidden state."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...common.matmul import matmul_right_transposed

# Without this bound, a Gaussian could collapse onto repeated frames.
MIN_LOG_SCALE = math.log(0.01)


class MixtureDensity(nn.Linear):
    """The outputs are the means and the log-scales, each [gaussians, features], and then the weights' logits."""

    is_tuned = False
    """Whether the products use a private oneDNN operator, which is faster only with AVX-512. The trainable sets it."""

    def __init__(self, state_size: int, gaussian_count: int, feature_count: int) -> None:
        super().__init__(state_size, gaussian_count * (2 * feature_count + 1))

    def compute_nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return the NLL of `targets` [batch, features] given `hidden` [batch, state], in nats per value."""
        matmul = matmul_right_transposed if self.is_tuned else torch.nn.functional.linear
        return _MixtureNll.apply(hidden, targets.T.contiguous(), self.weight, self.bias, matmul)


class _MixtureNll(torch.autograd.Function):
    """Uses one buffer, with the batch dimension innermost. The backward pass overwrites it with its own gradient."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, targets: Tensor, weight: Tensor, bias: Tensor, matmul: Callable[..., Tensor]
    ) -> Tensor:
        outputs = matmul(weight, hidden).add_(bias[:, None])
        means, log_scales, logits = _split_outputs(outputs, len(targets))
        inverse_scales = log_scales.clamp_(min=MIN_LOG_SCALE).mul(-1 / math.log(2)).exp2_()  # faster than exp
        residuals = means.sub_(targets).mul_(inverse_scales)
        log_joint = logits.log_softmax(0).sub_(torch.addcmul(log_scales, residuals, residuals, value=0.5).sum(1))
        responsibilities = log_joint.softmax(0)
        log_likelihoods = log_joint.amax(0) - responsibilities.amax(0).log_()  # logsumexp, without a second exp
        ctx.save_for_backward(hidden, weight, outputs, inverse_scales, responsibilities)
        ctx.matmul = matmul
        return math.log(2 * math.pi) / 2 - log_likelihoods.sum() / targets.numel()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor, None]:
        hidden, weight, outputs, inverse_scales, responsibilities = ctx.saved_tensors
        residuals, log_scales, logits = _split_outputs(outputs, inverse_scales.shape[1])
        grad = grad / inverse_scales[0].numel()
        responsibilities = torch.threshold(responsibilities, 1e-12, 0).mul_(grad)  # subnormal floats are slow
        torch.sub(logits.softmax(0).mul_(grad), responsibilities, out=logits)
        weighted_residuals = residuals * responsibilities[:, None]
        unclamped_grad = torch.addcmul(
            responsibilities[:, None], weighted_residuals, residuals, value=-1, out=residuals
        )
        torch.ops.aten.threshold_backward.grad_input(unclamped_grad, log_scales, MIN_LOG_SCALE, grad_input=log_scales)
        torch.mul(weighted_residuals, inverse_scales, out=residuals)
        hidden_grad = ctx.matmul(weight.T, outputs.T).T
        weight_grad = ctx.matmul(outputs, hidden.T)
        return hidden_grad, None, weight_grad, outputs.sum(1), None


def _split_outputs(outputs: Tensor, feature_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return views of the means, the log-scales and the logits."""
    gaussian_count = len(outputs) // (2 * feature_count + 1)
    means, log_scales = outputs[:-gaussian_count].view(2, gaussian_count, feature_count, -1)
    return means, log_scales, outputs[-gaussian_count:]
