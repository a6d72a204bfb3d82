"""`compare` with each engine's preset, against transformers decoding token by token."""

from functools import partial

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file
from transformers import AttentionInterface, QuantizedCache

from engine_caches import Centred, OnWrite, Side
from engine_presets import ENGINES, QUANTIZED_CACHES, Engine, alike, kivi, mlx
from round_trips import ROUND_TRIPS
from small_models import SHAPE, load_model, random_windows, save_model

EXACT = ("--compute=f32", "--reference=fp32")
UNQUANTIZED = alike(lambda _: Side())
Q4_0 = ROUND_TRIPS["q4_0"]
# The prompt is long enough to be stored as a prefix, and the rest to be quantized again twice.
LONG_WINDOW = random_windows(1, 540)
WINDOW = random_windows(1, 180)

VARIANTS = {
    "mlx:4bit+start=120": mlx(4, metal=True, start=120),
    "kivi:2bit+residual=64": kivi(2, window=64),
    "q4_0+sinks=5": alike(lambda _: OnWrite(Q4_0, sinks=5)),
    "q4_0+k.centre": Engine(lambda _: OnWrite(Centred(Q4_0)), lambda _: OnWrite(Q4_0)),
}


def attend_call_by_call(module, queries, keys, values, _mask, *, engine, scales, scaling, **_):
    """The tokens are given, so one layer can take all its calls before the next begins."""
    layer, length = module.layer_idx, queries.shape[2]
    if min(layer, module.config.num_hidden_layers - 1 - layer) < engine.unquantized_ends:
        engine = UNQUANTIZED
    makers = {"q": engine.queries, "k": engine.keys, "v": engine.values}
    sides = [make(scales.get((layer, letter), torch.ones(1))) for letter, make in makers.items()]
    calls = [length // 2] + [1] * (length - length // 2)
    outputs = []
    for call in zip(*(tensor[0].split(calls, 1) for tensor in (queries, keys, values)), strict=True):
        q, k, v = (side.feed(tokens)[None] for side, tokens in zip(sides, call, strict=True))
        count = call[0].shape[1]
        attend = partial(torch.nn.functional.scaled_dot_product_attention, scale=scaling, enable_gqa=True)
        outputs.append(attend(q[:, :, -count:], k, v, is_causal=count > 1))
    return torch.cat(outputs, 2).transpose(1, 2), None


AttentionInterface.register("call_by_call", attend_call_by_call)


def mean_kl(expected, found):
    """Of logits for a window's scored positions."""
    expected, found = expected.double().log_softmax(-1), found.double().log_softmax(-1)
    return (expected.exp() * (expected - found)).sum(-1).mean().item()


@torch.inference_mode()
def modelled_kls(folder, window, engines, scales=None):
    model = load_model(folder)
    scored = slice(window.shape[1] // 2, -1)
    exact = model(window).logits[0, scored]
    model.set_attn_implementation("call_by_call")
    kls = {
        engine: mean_kl(exact, model(window, engine=engine, scales=scales or {}, use_cache=False).logits[0, scored])
        for engine in set(engines.values())
    }
    return {name: kls[engine] for name, engine in engines.items()}


def assert_same_kls(found, expected, within):
    assert min(expected.values()) > 0
    assert {name: found[name]["kl_mean"] for name in expected} == approx(expected, rel=within, abs=0)


def edit_weights(folder, edit):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    edit(weights)
    save_file(weights, folder / "model.safetensors")


def save_small_model(folder, **options):
    """The biases give keys a centre and outlying channels."""
    shape = {"head_dim": 64, "max_position_embeddings": 1024, "attention_bias": True}
    return save_model(folder, "llama", dtype=torch.float32, **shape | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_small_model(tmp_path_factory.mktemp("two layers"))


@pytest.fixture(scope="module")
def deep_folder(tmp_path_factory):
    """One layer lies between the ends that TurboQuant skips."""
    return save_small_model(tmp_path_factory.mktemp("five layers"), num_hidden_layers=5)


@pytest.fixture
def assert_as_modelled(compare, device):
    def check(folder, window, engines, scales=None):
        found = compare(folder, window, engines, *EXACT, "--device", device)
        assert_same_kls(found, modelled_kls(folder, window, engines, scales), within=0.02)

    return check


def starting_with(*prefixes):
    return {name: engine for name, engine in ENGINES.items() if name.startswith(prefixes)}


@pytest.mark.parametrize("engine", ["vllm", "tgi", "diffulex", "mlx", "transformers", "llama.cpp", "kivi"])
def test_presets_match_a_model_of_their_cache(assert_as_modelled, folder, engine):
    engines = {name: model for name, model in starting_with(f"{engine}:").items() if not model.unquantized_ends}
    assert_as_modelled(folder, WINDOW, engines)


def test_turboquant_matches_a_model_of_its_cache(assert_as_modelled, deep_folder):
    assert_as_modelled(deep_folder, WINDOW, starting_with("vllm:turboquant"))


def test_a_stored_prefix_matches_a_model_of_its_cache(assert_as_modelled, folder):
    assert_as_modelled(folder, LONG_WINDOW, starting_with("vllm-mlx:"))


def test_typed_axes_match_a_model_of_their_cache(assert_as_modelled, folder):
    assert_as_modelled(folder, WINDOW, VARIANTS)


def test_a_running_maximum_that_grows_misreads_old_codes(assert_as_modelled, tmp_path):
    def amplify_values(weights):
        for name, weight in weights.items():
            weight *= 300 if "v_proj" in name else 1 / 300 if name.endswith("o_proj.weight") else 1

    edit_weights(save_small_model(tmp_path), amplify_values)
    assert_as_modelled(tmp_path, WINDOW, starting_with("diffulex:fp8_e4m3"))


@pytest.mark.parametrize("per_head", [False, True])
def test_checkpoint_scales_are_applied(assert_as_modelled, tmp_path, per_head):
    # Small enough that the largest values saturate.
    random = torch.Generator().manual_seed(3)
    kv_heads = SHAPE["num_key_value_heads"]
    counts = {"q": SHAPE["num_attention_heads"], "k": kv_heads, "v": kv_heads} if per_head else dict.fromkeys("qkv", 1)
    stored = {
        (layer, side): 0.003 + 0.004 * torch.rand(count, generator=random)
        for layer in (0, 1)
        for side, count in counts.items()
    }
    named = {f"model.layers.{layer}.self_attn.{side}_scale": scale for (layer, side), scale in stored.items()}
    edit_weights(save_small_model(tmp_path), lambda weights: weights.update(named))

    def as_loaded(scale):
        """The query heads of one KV head take the largest of their scales."""
        shared = scale.view(kv_heads if per_head else 1, -1)
        return shared.amax(1, keepdim=True).expand_as(shared).reshape(-1, 1, 1)

    names = ["vllm:fp8", "vllm:fp8-unscaled"]
    names += [] if per_head else ["vllm:fp8_e5m2", "vllm:nvfp4", *starting_with("tgi:")]
    scales = {key: as_loaded(scale) for key, scale in stored.items()}
    assert_as_modelled(tmp_path, WINDOW, {name: ENGINES[name] for name in names}, scales)


@pytest.fixture
def assert_as_decoded(compare, folder, device):
    """Against transformers itself, taking the prompt and then token by token. `make_cache` takes the config."""

    @torch.inference_mode()
    def check(name, make_cache):
        model, half = load_model(folder), LONG_WINDOW.shape[1] // 2
        cache = make_cache(model.config)
        model(LONG_WINDOW[:, :half], past_key_values=cache)
        logits = [model(token, past_key_values=cache).logits[0] for token in LONG_WINDOW[:, half:-1].split(1, 1)]
        expected = mean_kl(model(LONG_WINDOW).logits[0, half:-1], torch.cat(logits))
        assert_same_kls(compare(folder, LONG_WINDOW, [name], *EXACT, "--device", device), {name: expected}, within=0.05)

    return check


@pytest.mark.parametrize("name", QUANTIZED_CACHES)
def test_matches_transformers_quantized_cache(assert_as_decoded, require_backend, name):
    backend, bits = QUANTIZED_CACHES[name]
    require_backend(backend)
    assert_as_decoded(name, partial(QuantizedCache, backend, nbits=bits))


def test_transformers_fp8_matches_its_quantized_cache(assert_as_decoded):
    assert_as_decoded("transformers:fp8", partial(QuantizedCache, "fp8"))


def test_a_lane_that_overflows_is_counted_and_leaves_the_others_alone(lanes, tmp_path, device):
    def amplify_one_head(weights):
        weights["model.layers.1.self_attn.v_proj.weight"][64:] *= 1e5
        weights["model.layers.1.self_attn.o_proj.weight"][:, 128:] /= 1e5

    edit_weights(save_small_model(tmp_path), amplify_one_head)
    sound, overflowing = ["bf16", "fp8_e5m2", "vllm:int8_per_token_head"], ["fp16", "tgi:fp8_e5m2", "tgi:fp8_e4m3fn"]
    options = (*EXACT, "--device", device)
    # The lanes are as many in both runs, so that their products are summed in the same order.
    beside_sound = lanes(tmp_path, WINDOW, ["fp8_e4m3", "q8_0", "fp8_per_token_head", *sound], *options)
    found = lanes(tmp_path, WINDOW, overflowing + sound, *options)
    for name in overflowing:
        assert found[name]["standing"] == "failed"
        assert found[name]["quality"]["kl_mean"] is None
        assert found[name]["values"]["non_finite"] > 0
        assert found[name]["values"]["first_non_finite"] == {"layer": 1, "head": 1, "side": "v"}
    assert found["fp8_e5m2"]["values"]["saturated"] > 0
    for name in ["fp32", *sound]:
        assert found[name]["values"] == beside_sound[name]["values"]
        assert found[name]["quality"] == beside_sound[name]["quality"]
        for layer, usual in zip(found[name]["layers"], beside_sound[name]["layers"], strict=True):
            assert layer["heads"] == [approx(head) for head in usual["heads"]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_the_compute_type_does_not_change_a_format(lanes, tmp_path, device, dtype):
    folder = save_model(tmp_path / "model", "llama", dtype, head_dim=64, max_position_embeddings=1024)
    names = ["transformers:quanto4", "vllm:int4_per_token_head", "vllm-mlx:4bit", "kivi:4bit", "q4_0+sinks=4+skip=0"]
    narrow, wide = (
        lanes(folder, LONG_WINDOW, names, "--device", device, "--compute", each) for each in ("bf16", "f32")
    )
    for name in names:
        assert narrow[name]["memory"]["held_bytes_per_token"] == wide[name]["memory"]["held_bytes_per_token"], name
        assert narrow[name]["quality"]["kl_mean"] == approx(wide[name]["quality"]["kl_mean"], rel=0.2), name


def test_values_of_zero_fail_only_the_presets_that_divide_by_them(lanes, presets, tmp_path, device):
    def silence_values(weights):
        for part in ("weight", "bias"):
            weights[f"model.layers.0.self_attn.v_proj.{part}"].zero_()

    edit_weights(save_small_model(tmp_path), silence_values)
    found = lanes(tmp_path, WINDOW, [name for name in presets if name != "fp32"], *EXACT, "--device", device)
    assert [name for name, lane in found.items() if lane["quality"]["kl_mean"] is None] == ["vllm:fp8-calculated"]
    assert [name for name, lane in found.items() if lane["values"]["non_finite"] > 0] == ["vllm:fp8-calculated"]


def test_steps_of_one_token_change_no_preset(compare, deep_folder, presets, device):
    names = [*(name for name in presets if name != "fp32"), *VARIANTS]
    usual = compare(deep_folder, LONG_WINDOW, names, *EXACT, "--device", device)
    single = compare(deep_folder, LONG_WINDOW, names, *EXACT, "--device", device, "--chunk=1")
    # Another order of summation can move a value across a rounding boundary.
    assert_same_kls(single, {name: usual[name]["kl_mean"] for name in names}, within=0.05)
