"""What `compare` measures, measured with transformers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from round_trips import round_trip


class RoundTripCache(DynamicCache):
    """Attention reads every key and value, the newest too, as a format returns it."""

    def __init__(self, name: str, config: Any = None) -> None:
        super().__init__(config=config)
        self.name = name

    def round_trip(self, keys: Tensor, values: Tensor) -> Sequence[Tensor]:
        if keys.shape == values.shape:
            return round_trip(self.name, keys, values)
        # Transformers hands over a latent and its rotated key apart, but engines store them as one head.
        joined = torch.cat([keys, values], -1)
        return round_trip(self.name, joined, joined)[0].split([keys.shape[-1], values.shape[-1]], -1)

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        dtype = key_states.dtype
        if (self.name, dtype) not in (("bf16", torch.bfloat16), ("fp32", torch.float32)):
            key_states, value_states = self.round_trip(key_states, value_states)
        return super().update(key_states.to(dtype), value_states.to(dtype), *args, **kwargs)


def scored_log_probabilities(model: Any, window: Tensor, name: str) -> Tensor:
    """Of the positions ctx/2 to ctx-2."""
    kept = len(window) - len(window) // 2
    cache = RoundTripCache(name, model.config)
    logits: Tensor = model(window[None], past_key_values=cache, logits_to_keep=kept).logits
    # An f32 pass resolves a KL of 1e-7, which a softmax in f32 would bury.
    return logits[0, :-1].log_softmax(-1, dtype=torch.float64 if logits.dtype == torch.float32 else torch.float32)


@torch.inference_mode()
def measure(model: Any, windows: Tensor, reference: str, formats: Sequence[str]) -> dict[str, dict[str, float]]:
    """Each format's quality by name, with the keys of KVScope's JSON. `windows` is [count, ctx]."""
    names = [reference, *formats]
    sums = torch.zeros(len(names), 3, dtype=torch.float64, device=model.device)
    for window in windows.to(model.device):
        targets = window[len(window) // 2 + 1 :, None]
        expected = scored_log_probabilities(model, window, reference)
        weights, likeliest = expected.exp(), expected.argmax(-1)
        for lane, name in enumerate(names):
            found = scored_log_probabilities(model, window, name) if lane > 0 else expected
            sums[lane, 0] += (weights * (expected - found)).sum(-1).mean()
            sums[lane, 1] += (found.argmax(-1) == likeliest).double().mean()
            sums[lane, 2] -= found.gather(-1, targets).double().mean()
    return {
        name: {"kl_mean": kl, "top1_agreement": agreement, "perplexity": math.exp(loss)}
        for name, (kl, agreement, loss) in zip(names, (sums / len(windows)).tolist(), strict=True)
    }
