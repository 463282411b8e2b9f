"""Named sets of settings."""

from typing import Any

# Each preset lists its departures from the default.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "quick": {
        "network.widths": (32, 16),
        "source.steps": 60,
        "source.learning_rate": 1e-2,
        "adapt.steps": 20,
        "adapt.batch": 64,
        "adapt.projections": 16,
        "client.steps": 20,
        "federation.rounds": 2,
        "decision.steps": 20,
        "decision.batch": 64,
        "auto.trees": 12,
        "raw.steps": 80,
        "raw.batch": 32,
        "raw.adapt_steps": 20,
        "compare.largest_batch": 512,
    },
    "smuda-paper": {
        "scaling": "none",
        "network.widths": (1024, 1024, 256, 256),
        "network.weight_norm": True,
        "source.steps": 12000,
        "source.batch": 32,
        "source.learning_rate": 1e-5,
        "source.schedule": "constant",
        "source.weight_decay": 5e-4,
        "source.holdout": 0.2,
        "adapt.steps": 48000,
        "adapt.batch": 465,
        "adapt.learning_rate": 3e-6,
        "adapt.samples": 2000,
        "adapt.projections": 200,
        "adapt.entropy": 0.02,
        "adapt.class_shares": "equal",
        "adapt.rescale": False,
    },
    "cmda-ot-paper": {
        "scaling": "none",
        "transport.epsilon": (50.0,),
        "transport.eta": (5000.0,),
        "transport.units": "absolute",
        "transport.slack": 0.0,
        "federation.refine": False,
    },
}
