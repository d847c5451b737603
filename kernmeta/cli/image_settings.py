"""The flags of experiments on images."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from kernmeta import encoders
from kernmeta.cli.flags import option
from kernmeta.cli.settings import MethodFlags, Settings
from kernmeta.encoders import ckn
from kernmeta.encoders.convnets import CONVNETS
from kernmeta.errors import InputError
from kernmeta.tasks import Augmentation
from kernmeta.training import devices


@dataclasses.dataclass(frozen=True)
class ImageSettings(Settings):
    """The encoder, the augmentation of training images, and the optimisers that papers use."""

    encoder: str = option("conv4", "The encoder.", choices=(*CONVNETS, "ckn", "mlp", "pixels"))
    widths: tuple[int, ...] = option((), "The encoder's layers; empty for its own.", minimum=1)
    average: bool = option(False, "Average the encoder's last maps, and do not flatten them.")
    dtype: str = option("float32", "What the encoder computes in.", choices=("float32", "bfloat16"))
    shift: int = option(0, "Move training images by up to this many pixels.", minimum=0, below=500)
    flip: bool = option(False, "Mirror half of them.")
    jitter: float = option(0.0, "Change their colours by up to this share.", minimum=0, below=1)
    warp: float = option(0.0, "Turn, stretch and shear them by up to this.", minimum=0, below=1)
    optimizer: str = option("adam", "Muon acts on filters alone.", choices=("adam", "sgd", "muon"))
    weight_decay: float = option(0.0, "Added to the gradient; for Muon, to the step.", minimum=0)
    decay_steps: tuple[int, ...] = option((), "Steps at which the rate drops.", minimum=1)
    decay_factors: tuple[float, ...] = option(
        (0.5,), "By how much, at each of them. The last one repeats.", minimum=0
    )

    def network(self) -> encoders.Encoder:
        widths = [self.widths] if self.widths else []
        if self.encoder == "pixels":
            return encoders.identity()
        if self.encoder == "mlp":
            options = {"activation": self.activation, "activate_output": self.activate_output}
            return encoders.mlp(*widths, dtype=self.dtype, **options)  # type: ignore[arg-type]
        if self.encoder == "ckn":
            if self.dtype != "float32":
                raise InputError("A kernel network computes in float32. Leave out --dtype.")
            return ckn.for_images(*widths, average=self.average)
        return CONVNETS[self.encoder](*widths, average=self.average, dtype=self.dtype)

    def augmentation(self, crop: int = 0) -> Augmentation:
        return Augmentation(self.shift, crop, self.flip, self.jitter, self.warp)

    def rate(self, step: Any) -> Any:
        if self.decay_steps and not self.decay_factors:
            raise InputError("--decay_steps needs --decay_factors.")
        rate, factors = super().rate(step), self.decay_factors
        for index, start in enumerate(self.decay_steps):
            rate = rate * jnp.where(step < start, 1, factors[min(index, len(factors) - 1)])
        return rate

    def update_rule(self) -> optax.GradientTransformation:
        if self.optimizer == "muon":
            muon = optax.contrib.muon(
                self.rate,
                weight_decay=self.weight_decay,
                adam_b2=self.adam_b2,
                muon_weight_dimension_numbers=_filter_axes,
                consistent_rms=0.2,  # Steps as large as Adam's, so that one rate serves both.
            )
            return optax.chain(self.clipping(), muon)
        decay = optax.add_decayed_weights(self.weight_decay)
        if self.optimizer == "sgd":
            return optax.chain(self.clipping(), decay, optax.sgd(self.rate, 0.9, nesterov=True))
        return optax.chain(self.clipping(), decay, optax.adam(self.rate, b2=self.adam_b2))

    def set_up_devices(self) -> None:
        if not self.coordinator:
            devices.one_for_each_core(self.batch_size)
        self.join()


def _filter_axes(params: PyTree) -> PyTree:
    axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    return jax.tree.map(lambda x: axes if x.ndim == 4 else None, params)


@dataclasses.dataclass(frozen=True)
class ClassifierFlags(MethodFlags):
    learn_scale: bool | None = option(None, "Meta-learn what multiplies the scores.")
    correction: float | None = option(None, "What multiplies the solved term.", minimum=0)
    transductive: bool | None = option(None, "Centre embeddings on the support and the queries.")


@dataclasses.dataclass(frozen=True)
class ClassSettings(ClassifierFlags, ImageSettings):
    """Classification of images. Shots and queries count for each class."""

    METHOD_FLAGS = ClassifierFlags

    ways: int = option(5, "Classes in an episode.", minimum=2, below=1001)
    train_ways: int = option(
        0,
        "The most classes in a training episode; 0 for --ways. A method whose parameters depend on "
        "the ways always trains with --ways.",
        minimum=0,
        below=1001,
    )
    smoothing: float = option(0.0, "Smooth the labels of training queries.", minimum=0, below=1)
    also_ways: tuple[int, ...] = option((), "Test the model with these ways too.", minimum=2)
    also_shots: tuple[int, ...] = option((), "And with these shots.", minimum=1)
    pretrain: bool = option(False, "First train the encoder to tell all training classes apart.")
    pretrain_steps: int = option(0, "Steps of that, of 128 images; 0 for --steps.", minimum=0)
    pretrain_rate: float = option(0.01, "Its rate, with Muon and a cosine schedule.", minimum=0)
    pretrain_crop: int = option(0, "It sees random squares of this side; 0 for all.", minimum=0)
    pretrain_seed: int = option(0, "Its seed. Runs of any --seed share one encoder.", minimum=0)
    finetune: bool = option(False, "Meta-train the pre-trained encoder too, and not just the head.")
