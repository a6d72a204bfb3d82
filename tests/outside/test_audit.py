"""`audit` on checkpoints with a fault planted in their KV scales."""

import json

import pytest
import torch
from safetensors.torch import save_file

LAYERS, LAYER = 6, 4
CONFIG = {"num_hidden_layers": LAYERS, "num_attention_heads": 8, "num_key_value_heads": 4}
DECLARED = {"quantization_config": {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}}


def name_of(suffix, layer=LAYER):
    return f"model.layers.{layer}.self_attn.{suffix}"


def scales(layers=range(LAYERS)):
    return {name_of(f"{side}_scale", layer): torch.tensor(0.25 + layer) for layer in layers for side in "kv"}


@pytest.fixture
def audit(cli, tmp_path):
    def run(tensors, **config):
        others = {name_of(suffix): torch.ones(1) for suffix in ("k_proj.weight_scale", "v_proj.input_scale", "q_scale")}
        save_file({**tensors, **others}, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps({**CONFIG, **config}))
        return json.loads(cli("audit", "--model", tmp_path, "--json", "-").stdout)

    return run


def places(report):
    return [(found["kind"], found["side"], found["layer"], found["head"]) for found in report["findings"]]


def test_healthy_checkpoints_raise_nothing(audit):
    report = audit({**scales(), name_of("v_scale"): torch.tensor([1.0, 2, 3, 4]).bfloat16()}, **DECLARED)
    assert report["findings"] == []
    assert report["layers"][LAYER] == {
        "layer": LAYER,
        "k": {"tensor": "k_scale", "values": [4.25]},
        "v": {"tensor": "v_scale", "values": [1, 2, 3, 4]},
    }
    assert audit({})["findings"] == []


def test_layers_without_a_cache_need_no_scales(audit):
    text = {**CONFIG, "layer_types": ["linear_attention", "full_attention"] * 3, "num_kv_shared_layers": 1}
    tensors = {name.replace("model.", "model.language_model."): value for name, value in scales([1, 3]).items()}
    assert places(audit(tensors, text_config=text)) == [("missing_scale", None, 5, None)]
    copies = {name.replace(".3.", ".5."): value.clone() for name, value in tensors.items() if ".3." in name}
    report = audit(tensors | copies, text_config=text)
    assert report["findings"] == [] and [entry["layer"] for entry in report["layers"]] == [1, 3]


def test_declared_scales_must_be_there(audit):
    assert places(audit({}, **DECLARED)) == [("missing_scale", None, None, None)]


@pytest.mark.parametrize(
    ("changes", "kinds", "side", "head"),
    [
        ({"k_scale": None, "v_scale": None}, ["missing"], None, None),
        ({"v_scale": None}, ["missing"], "v", None),
        *(({"k_scale": bad}, ["unusable"], "k", None) for bad in (0.0, -1.0, float("nan"), float("inf"), [1.0] * 3, 2)),
        ({"v_scale": [1.0, 1, 0, 1]}, ["unusable"], "v", 2),
        ({"k_scale": None, "k_proj.k_scale": 0.5}, ["misnamed"], "k", None),
        ({"v_scale": None, "qkv_proj.v_scale": 0.5}, ["misnamed"], "v", None),
        ({"k_scale": None, "v_scale": None, "kv_scale": 0.5}, ["misnamed"], None, None),
        ({"k_scale": None, "key_cache_scale": 0.5}, ["unmatched", "missing"], "k", None),
        ({"k_proj.k_scale": 0.5}, ["unmatched"], "k", None),
    ],
)
def test_a_planted_fault_is_named_with_its_place(audit, changes, kinds, side, head):
    tensors = {**scales(), **{name_of(suffix): value for suffix, value in changes.items()}}
    report = audit({name: torch.as_tensor(value) for name, value in tensors.items() if value is not None})
    assert places(report) == [(f"{kind}_scale", side, LAYER, head) for kind in kinds]


def test_a_scale_beyond_the_last_layer_is_unmatched(audit):
    assert places(audit(scales(range(LAYERS + 1)))) == [("unmatched_scale", side, LAYERS, None) for side in "kv"]


def test_a_folder_without_weights_is_refused(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    assert "safetensors" in cli("audit", "--model", tmp_path, status=2).stderr
