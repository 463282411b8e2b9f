"""Records what timm and transformers compute. Run `python -m tests.vision.record` with `peers`."""

import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "recorded"
PRETRAINED = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small")


def picture():
    """Returns [256, 256, 3] bytes, which need no resizing."""
    rows, columns, colours = np.indices((256, 256, 3))
    return (127 + 120 * np.sin(rows / (5 + 4 * colours)) * np.cos(columns**1.2 / 30)).astype("B")


def main():
    import timm
    import torch
    import transformers
    from safetensors.torch import save_file
    from timm.models import resnet

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70}
    models = {
        "basic": resnet.ResNet(resnet.BasicBlock, (1, 1), 0, channels=(8, 16)),
        "bottleneck": resnet.ResNet(resnet.Bottleneck, (1, 2), 0, channels=(4, 4)),
        "dino": transformers.Dinov2Model(transformers.Dinov2Config(**sizes)),
    }
    for name, model in models.items():
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                is_scale = tensor.ndim == 1 and not key.endswith(("bias", "mean"))
                tensor.uniform_(*(0.5, 1.5) if is_scale else (-0.15, 0.15))
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        if name == "dino":
            model.save_pretrained(FOLDER / name)
        else:
            save_file(model.state_dict(), FOLDER / name / "model.safetensors")
            (FOLDER / name / "config.json").write_text('{"architecture": "resnet1"}\n')
    models |= {n: timm.create_model(f"hf_hub:{n}", True, num_classes=0) for n in PRETRAINED[:2]}
    models[PRETRAINED[2]] = transformers.AutoModel.from_pretrained(PRETRAINED[2])

    x = (picture()[16:240, 16:240] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    features = {}
    for name, model in models.items():
        with torch.inference_mode():
            if name in ("basic", "bottleneck"):
                stem = (model.conv1, model.bn1, model.act1, model.maxpool)
                model = torch.nn.Sequential(*stem, model.layer1, model.layer2, model.global_pool)
            out = model.eval()(torch.tensor(x.transpose(2, 0, 1)[None]).float())
        features[name] = (
            getattr(out, "pooler_output", out)[0, :128].double().numpy().round(5).tolist()
        )
    (FOLDER / "features.json").write_text(json.dumps(features) + "\n")


if __name__ == "__main__":
    main()
