"""Small models of engines' caches. One object is K or V of one layer, and is fed [heads, tokens, dim] call by call."""

from collections.abc import Callable

import torch
from torch import Tensor

from round_trips import cast, saturating_cast

RoundTrip = Callable[[Tensor], Tensor]
TOKENS = -2


class Side:
    """Unquantized. `held` is what a later call would read of the tokens so far."""

    def __init__(self) -> None:
        self.held = torch.empty(0)
        self.calls = 0

    def feed(self, x: Tensor) -> Tensor:
        """Gives what this call's attention reads."""
        self.dtype = x.dtype
        self.held = torch.cat([self.held, x.float()], TOKENS)
        self.calls += 1
        self.before_attention(x.shape[TOKENS])
        read = self.held.clone()
        self.after_attention(x.shape[TOKENS])
        return read

    def before_attention(self, count: int) -> None:
        pass

    def after_attention(self, count: int) -> None:
        pass

    def quantize(self, round_trip: RoundTrip, begin: int, end: int | None = None) -> None:
        self.held[:, begin:end] = round_trip(self.held[:, begin:end].to(self.dtype))


class OnWrite(Side):
    """The first `raw_calls` calls read their own tokens unquantized, and every call reads the `sinks` so."""

    def __init__(self, round_trip: RoundTrip, raw_calls: int = 0, sinks: int = 0) -> None:
        super().__init__()
        self.round_trip, self.raw_calls, self.sinks = round_trip, raw_calls, sinks

    def write(self, count: int) -> None:
        self.quantize(self.round_trip, max(self.sinks, self.held.shape[TOKENS] - count))

    def before_attention(self, count: int) -> None:
        if self.calls > self.raw_calls:
            self.write(count)

    def after_attention(self, count: int) -> None:
        if self.calls <= self.raw_calls:
            self.write(count)


class AfterStart(Side):
    """mlx-lm converts the whole cache after the call that takes it to `start` tokens."""

    def __init__(self, round_trip: RoundTrip, start: int) -> None:
        super().__init__()
        self.round_trip, self.start, self.converted = round_trip, start, False

    def before_attention(self, count: int) -> None:
        if self.converted:
            self.quantize(self.round_trip, -count)

    def after_attention(self, count: int) -> None:
        if not self.converted and self.held.shape[TOKENS] >= self.start:
            self.quantize(self.round_trip, 0)
            self.converted = True


class StoredPrefix(Side):
    """vllm-mlx, with the prompt stored and fetched once."""

    def __init__(self, round_trip: RoundTrip) -> None:
        super().__init__()
        self.round_trip = round_trip

    def after_attention(self, count: int) -> None:
        if self.calls == 1 and count >= 256:
            self.quantize(self.round_trip, 0)


class Residual(Side):
    """KIVI: keys leave the window all together, grouped over tokens, and values leave it one by one."""

    def __init__(self, round_trip: RoundTrip, keys: bool, window: int) -> None:
        super().__init__()
        self.round_trip = (lambda x: round_trip(x.mT).mT) if keys else round_trip
        self.keys, self.window, self.coded = keys, window, 0

    def after_attention(self, count: int) -> None:
        length = self.held.shape[TOKENS]
        end = length - (length % self.window if self.keys else self.window)
        if end > self.coded:
            self.quantize(self.round_trip, self.coded, end)
            self.coded = end


class RunningMax(Side):
    """Diffulex: old codes are read with the newest scale."""

    def __init__(self, element: torch.dtype) -> None:
        super().__init__()
        self.element, self.scale, self.codes = element, torch.ones(1), torch.empty(0)

    def after_attention(self, count: int) -> None:
        new, limit = self.held[:, -count:], torch.finfo(self.element).max
        self.scale = (torch.maximum(self.scale * limit, new.abs().amax((1, 2), keepdim=True)) / limit).clamp(min=1e-8)
        self.codes = torch.cat([self.codes, saturating_cast(new * (1 / self.scale), self.element)], TOKENS)
        self.held = self.codes * self.scale


class FirstCallScale:
    """An e4m3 round trip whose one scale comes from the first tensor that it sees."""

    def __init__(self, limit: float, floor: float = 0, saturates: bool = True) -> None:
        self.limit, self.floor, self.cast = limit, floor, saturating_cast if saturates else cast
        self.scale: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.scale is None:
            self.scale = (x.float().abs().max() / self.limit).clamp(min=self.floor)
        return self.cast(x.float() / self.scale, torch.float8_e4m3fn) * self.scale


class Centred:
    """A round trip about the channel means of the first tensor's first 256 tokens."""

    def __init__(self, round_trip: RoundTrip) -> None:
        self.round_trip = round_trip
        self.centre: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.centre is None:
            self.centre = x[:, :256].double().mean(TOKENS, keepdim=True).float()
        return self.round_trip((x - self.centre).to(x.dtype)) + self.centre
