"""Loads a backbone by its Hugging Face name or from a folder."""

import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict
from jax import Array

from msda_jax.core.columns import IMAGE_SIZE, Extractor, Framing
from msda_jax.core.errors import InputError
from msda_jax.nn.backbones import resnet, vit
from msda_jax.nn.sharding import gathered, spread

_FILES = ("config.json", "model.safetensors")
_PROCESSOR = "preprocessor_config.json"
_MEAN = (0.485, 0.456, 0.406)
_SPREAD = (0.229, 0.224, 0.225)  # ImageNet's.
_VIT_COLOURS = ((0.5,) * 3,) * 2
_WHOLE = Framing(0, "bilinear")
_COLOURS = "input/colours"
_LATE_STAGE = 3  # From here on the kernels outweigh an image, so a batch shares them.

Weights = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    module: nn.Module
    weights: Weights
    framing: Framing | None = None

    @functools.cached_property
    def cpu_weights(self) -> Weights:
        """The weights in the form that embeds fastest on a CPU."""
        module = self.module
        return module.tiled(self.weights) if isinstance(module, resnet.ResNet) else self.weights


def features(module: nn.Module, weights: Weights, pixels: Array) -> Array:
    """Maps [n, 224, 224, 3] bytes to [n, d] features."""
    return gathered(_apply(module, weights, _standardised(spread(pixels), weights)))


def cpu_features(module: nn.Module, weights: Weights, pixels: Array) -> Array:
    """As `features`. A ResNet's early stages take one image at a time, which stays in the cache."""
    if not isinstance(module, resnet.ResNet):
        return features(module, weights, pixels)

    def early(image: Array) -> Array:
        return _apply(module, weights, _standardised(image[None], weights), stop=_LATE_STAGE)[0]

    return _apply(module, weights, jax.lax.map(early, pixels), start=_LATE_STAGE)


def _standardised(pixels: Array, weights: Weights) -> Array:
    mean, width = jax.lax.stop_gradient(jnp.asarray(weights.get(_COLOURS, (_MEAN, _SPREAD))))
    return (pixels / 255.0 - mean) / width


def _apply(module: nn.Module, weights: Weights, x: Array, **stages: Any) -> Array:
    return jnp.asarray(module.apply({"params": unflatten_dict(weights, sep="/")}, x, **stages))


def load_backbone(extractor: Extractor) -> Backbone:
    pretrained = _pretrained(extractor.backbone)
    if not extractor.framed:
        return Backbone(pretrained.module, extractor.tuned or pretrained.weights)
    framing, colours = _preparation(extractor.backbone)
    weights = pretrained.weights | {_COLOURS: np.array(colours, np.float32)}
    return Backbone(
        pretrained.module, (extractor.tuned or weights) | (extractor.norms or {}), framing
    )


def _preparation(name: str) -> tuple[Framing, Any]:
    """Returns how the backbone's makers resize images, and their colours' mean and spread."""
    config = json.loads(model_file(name, _FILES[0]).read_bytes())
    if declared := config.get("pretrained_cfg"):
        framing = Framing(int(IMAGE_SIZE / min(declared["crop_pct"], 1)), declared["interpolation"])
        return framing, (declared["mean"], declared["std"])
    plain_vit = config.get("model_type") == "vit"
    if "model_type" not in config or (Path(name).is_dir() and not Path(name, _PROCESSOR).exists()):
        return (_WHOLE, _VIT_COLOURS) if plain_vit else (Framing(), (_MEAN, _SPREAD))
    declared = json.loads(model_file(name, _PROCESSOR).read_bytes())
    colours = (declared["image_mean"], declared["image_std"])
    interpolation = "bilinear" if declared.get("resample", 2) == 2 else "bicubic"
    if plain_vit:
        return _WHOLE._replace(interpolation=interpolation), colours
    shorter = IMAGE_SIZE * declared["size"]["shortest_edge"] // declared["crop_size"]["height"]
    return Framing(max(shorter, IMAGE_SIZE), interpolation), colours


@functools.lru_cache(maxsize=2)
def _pretrained(name: str) -> Backbone:
    try:
        config = json.loads(model_file(name, _FILES[0]).read_bytes())
        is_resnet = re.fullmatch(r"(wide_)?resnet\d+(_2)?", config.get("architecture", ""))
        if not is_resnet and config.get("model_type") not in vit.MODEL_TYPES:
            raise InputError(f"{name}: only timm's plain ResNets, DINOv2 and ViT are supported.")
        tensors = safetensors.numpy.load_file(model_file(name, _FILES[1]))
        if is_resnet:
            module, weights = resnet.convert(tensors)
        else:
            module, weights = vit.convert(name, tensors, config, IMAGE_SIZE)
    except (KeyError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{name}: its weights are damaged or of another model ({error})."
        ) from error
    return Backbone(module, {k: np.ascontiguousarray(w, np.float32) for k, w in weights.items()})


def model_file(name: str, file: str) -> Path:
    import huggingface_hub

    if Path(name, file).is_file():
        return Path(name, file)
    if Path(name).is_dir() or Path(name).is_absolute():
        raise InputError(f"{name}: a backbone's folder needs {' and '.join(_FILES)}.")
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, file), str):
        return Path(cached)
    if cached is not None:
        raise InputError(f"{name}: Hugging Face has no {file} for it.")
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        raise InputError(
            f"{name}: could not fetch {file} from Hugging Face ({type(error).__name__}). Check the "
            "name and the network, or pass a folder."
        ) from error
