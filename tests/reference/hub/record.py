"""Writes this folder's models, and what PyTorch computes with them and with real ones."""

import json
import lzma
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import seeded
import timm
import torch
import transformers

HERE = Path(__file__).parent
SHAPE = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 4,
    "id2label": {0: "ant", 1: "bee", 2: "cat"},
}
TINY = {
    "vit": ("ViTForImageClassification", {"intermediate_size": 16}),
    "deit": ("DeiTForImageClassificationWithTeacher", {"intermediate_size": 16}),
    "dinov2": ("Dinov2ForImageClassification", {}),
    "dinov2_with_registers": ("Dinov2WithRegistersForImageClassification", {}),
}
PROCESSOR = {"size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
OF_TIMM = """
    resnet10t resnet18 resnet18d resnet26 resnet26d resnet34 wide_resnet50_2
    resnetv2_18 resnetv2_18d resnetv2_50 resnetv2_50t darknet53 cspdarknet53 cspresnet50
    convnext_atto convnext_tiny convnextv2_atto
    mobilenetv2_050 mobilenetv2_110d mobilenetv2_140
    mobilenetv3_small_050 mobilenetv3_small_075 mobilenetv3_small_100 mobilenetv3_large_100
    tf_mobilenetv3_large_075 tf_mobilenetv3_small_minimal_100 tf_mobilenetv3_large_minimal_100
    mobilenetv4_conv_small_050 mobilenetv4_conv_small mobilenetv4_conv_medium mobilenetv4_conv_large
    efficientnet_b0 efficientnet_b3 tf_efficientnet_b2 efficientnet_lite0 tf_efficientnet_lite3
    tf_efficientnetv2_b0 tf_efficientnetv2_b3 tf_efficientnetv2_s tf_efficientnetv2_m
    efficientnetv2_rw_t vit_tiny_patch16_224 vit_small_patch14_dinov2 vit_small_patch14_reg4_dinov2
    vit_base_patch32_clip_224 deit_tiny_distilled_patch16_224 deit3_small_patch16_224
""".split()
PUBLISHED = """
    timm/resnet18.a1_in1k timm/resnet50.a1_in1k timm/mobilenetv3_small_100.lamb_in1k
    timm/mobilenetv4_conv_small.e2400_r224_in1k timm/efficientnet_b0.ra_in1k timm/convnext_atto.d2_in1k
    timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
""".split()
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 2, 1, 1], "num_labels": 3}
WIDE = SHAPE | {"intermediate_size": 16}
OF_TRANSFORMERS = {
    "resnet": ("ResNetForImageClassification", STAGES | {"embedding_size": 8}),
    "resnet basic": ("ResNetModel", STAGES | {"embedding_size": 8, "layer_type": "basic"}),
    "convnext": ("ConvNextForImageClassification", STAGES),
    "convnextv2": ("ConvNextV2ForImageClassification", STAGES),
    "vit headless": ("ViTModel", WIDE | {"qkv_bias": False}),
    "deit headless": ("DeiTModel", WIDE),
    "deit undistilled": ("DeiTForImageClassification", WIDE),
    "dinov2 gated": ("Dinov2Model", SHAPE | {"use_swiglu_ffn": True}),
}


def images(height, width=None):
    return torch.from_numpy(seeded.images(height, width or height)).permute(0, 3, 1, 2)


def fill(path, gain):
    """Puts seeded weights in the place of a file's, and returns their shapes."""
    stored = safetensors.torch.load_file(path)
    shapes = {key: list(x.shape) for key, x in stored.items()}
    tensors = {k: torch.as_tensor(seeded.tensor(k, shapes[k], gain)).to(x.dtype) for k, x in stored.items()}
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    return shapes


def of_timm(name, folder, gain):
    is_transformer = "patch" in name
    more = {"dynamic_img_size": True} if is_transformer else {}
    model = timm.create_model(name, num_classes=3, **more).eval()
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    shapes = fill(folder / "model.safetensors", gain)
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    patch = model.patch_embed.patch_size[0] if is_transformer else None
    sides = (3 * patch, 5 * patch) if patch else (64, 75)
    return shapes, sides, model(images(*sides))


def of_transformers(name, folder, gain):
    kind, settings = OF_TRANSFORMERS[name]
    kind, sides = getattr(transformers, kind), (12, 20) if "patch_size" in settings else (64, 75)
    kind(transformers.AutoConfig.for_model(name.split()[0], **settings)).save_pretrained(folder)
    shapes = fill(folder / "model.safetensors", gain)
    resizing = {"interpolate_pos_encoding": True} if name.startswith(("vit", "deit")) else {}
    answer = kind.from_pretrained(folder)(images(*sides), **resizing)
    if "logits" in answer:
        return shapes, sides, answer.logits
    last = answer.last_hidden_state
    return shapes, sides, last[:, 0] if last.ndim == 3 else last.mean((2, 3))


def record_seeded():
    models = {}
    for name in (*OF_TIMM, *OF_TRANSFORMERS):
        with tempfile.TemporaryDirectory() as folder:
            make = of_timm if name in OF_TIMM else of_transformers
            # At too low a gain, the image fades out on its way through a deep net.
            for gain in np.arange(10, 25) / 10:
                shapes, sides, output = make(name, Path(folder), gain)
                if (output[0] - output[1]).abs().max() > 3e-3:
                    break
            config = json.loads(Path(folder, "config.json").read_text())
        models[name] = {"config": config, "shapes": shapes, "gain": gain, "sides": sides}
        models[name]["output"] = output.tolist()
    (HERE / "seeded.json.xz").write_bytes(lzma.compress(json.dumps(models).encode()))


def main():
    outputs = {}
    for kind, (name, more) in TINY.items():
        torch.manual_seed(0)
        model = getattr(transformers, name)(transformers.AutoConfig.for_model(kind, **SHAPE, **more))
        for weight in model.eval().parameters():
            weight.add_(0.3 * torch.randn_like(weight))
        model.save_pretrained(HERE / kind)
        (HERE / kind / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
        resizing = {} if kind.startswith("dinov2") else {"interpolate_pos_encoding": True}
        for side in (12, 16, 28):
            outputs[f"{kind} {side}"] = model(images(side), **resizing).logits
    for name in PUBLISHED:
        outputs[name] = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()(images(224))
    name = "google/vit-base-patch16-224"
    outputs[name] = transformers.ViTForImageClassification.from_pretrained(name)(images(224)).logits
    name = "google/vit-base-patch16-224-in21k"
    outputs[name] = transformers.AutoModel.from_pretrained(name)(images(224)).last_hidden_state[:, 0]
    name = "facebook/dinov2-small"
    outputs[name] = transformers.AutoModel.from_pretrained(name)(images(224)).pooler_output
    blocks = transformers.AutoModel.from_pretrained(name)(images(28, 42), output_hidden_states=True)
    outputs["block_3"], outputs["tokens"] = blocks.hidden_states[3], blocks.last_hidden_state
    name = "microsoft/resnet-50"
    model = transformers.ResNetForImageClassification.from_pretrained(name)
    outputs[name] = model(images(224)).logits
    np.savez(HERE / "outputs.npz", **{k.replace("/", "--"): x.numpy() for k, x in outputs.items()})


if __name__ == "__main__":
    with torch.no_grad():
        record_seeded()
        main()
