"""Tensors [tokens, heads, dim] that quantizers get wrong, and an exact comparison."""

import torch

from round_trips import GGML_BLOCK

HEADS = 3


def awkward_tensor(dim, seed):
    """[tokens, HEADS, dim], with eight tokens of each kind that quantizers get wrong."""
    random = torch.Generator().manual_seed(seed)
    shape = (8, HEADS, dim)

    def noise():
        return torch.randn(shape, generator=random)

    def ties(lowest, highest):
        """Whole and half steps, and each block's range set so that a step is exactly 1."""
        values = torch.randint(2 * lowest, 2 * highest + 1, shape, generator=random) / 2
        values[..., 1::GGML_BLOCK], values[..., 2::GGML_BLOCK] = lowest, highest
        return values

    outliers = noise()
    outliers[..., 3] *= 300
    ranges = [(-127, 127), (-8, 7), (-8, 8), (-15, 16), (0, 15), (-31, 0), (-448, 448), (0, 3), (-6, 6), (-128, 127)]
    exact_ties = [ties(*ends) for ends in ranges]
    return torch.cat(
        [
            *(noise() * 10.0**power for power in (-30, -9, -7, -5, -3, 0, 2, 4)),
            outliers,
            noise() + 50,
            noise() - 50,
            noise().bfloat16().float(),
            # No block of zeros starts with -0: gguf would give its scale the other sign than ggml's C code does.
            noise().where(noise() > 1, 0),
            noise().sign() * 3.3,
            torch.zeros(shape),
            torch.full(shape, -0.7),
            *exact_ties,
            *(values.nextafter(noise() * 1e9) for values in exact_ties),
            *(values * 0.37 for values in exact_ties),
        ]
    )


def noise_with_outliers(dim, seed, tokens=256):
    random = torch.Generator().manual_seed(seed)
    return torch.randn(tokens, HEADS, dim, generator=random) * torch.randn(dim, generator=random).exp()


def not_finite_tensor(dim, seed):
    values = noise_with_outliers(dim, seed)
    values[3::16, 0, 5], values[5::16, 1, 0], values[7::16, 2, -1] = torch.nan, torch.inf, -torch.inf
    values[8, 0], values[9, 1] = torch.nan, torch.inf
    return values


def bits_of(values):
    """With one pattern for all NaNs."""
    return values.masked_fill(values.isnan(), torch.nan).view(torch.int32)


def assert_same_bits(found, expected):
    for found_side, expected_side in zip(found, expected, strict=True):
        assert found_side.dtype == expected_side.dtype == torch.float32
        wrong = bits_of(found_side) != bits_of(expected_side)
        assert not wrong.any(), f"at {wrong.nonzero()[:3]}: {found_side[wrong][:3]}, not {expected_side[wrong][:3]}"
