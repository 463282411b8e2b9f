"""Every key of the config. docs/configuration.md is generated from this table."""

from msda_jax.core.columns import FRONT_ENDS, NETWORK
from msda_jax.core.setting import Setting

_SHARES = ("estimated", "predicted", "equal")


def _training(section: str, what: str, steps: int, batch: int, rate: float) -> dict[str, Setting]:
    return {
        f"{section}.steps": Setting(steps, f"Steps of {what}", above=0 if steps else None),
        f"{section}.batch": Setting(batch, "Rows in each step", at_least=2),
        f"{section}.learning_rate": Setting(rate, "The optimiser's rate", above=0),
    }


def _supervised(section: str, dropout: float) -> dict[str, Setting]:
    return {
        f"{section}.weight_decay": Setting(1e-2, "AdamW's decay"),
        f"{section}.dropout": Setting(dropout, "Before each layer", below=1),
        f"{section}.label_smoothing": Setting(0.1, "The share spread over all classes", below=1),
    }


FEDERATED = ("clusters", "transport", "client", "federation")
SOURCE_FREE = ("network", "source", "ensemble")

SETTINGS: dict[str, Setting] = {
    "scaling": Setting(
        "robust",
        "A network's input: standardised and then asinh, standardised, or only centred",
        choices=("robust", "standard", "none"),
    ),
    "network.widths": Setting((256, 32), "The encoder's layers", above=0),
    "network.weight_norm": Setting(False, "Whether the head is weight-normalised"),
    **_training("source", "training each source's network", 400, 64, 2e-3),
    "source.schedule": Setting("cosine", "Of the rate", choices=("cosine", "constant")),
    **_supervised("source", 0.2),
    "source.holdout": Setting(0.0, "The share held out to pick the best step", below=1),
    "gmm.shrinkage": Setting(0.01, "How far a covariance moves towards a sphere", at_most=1),
    "gmm.min_rows": Setting(5, "The fewest rows that a stored statistic may rest on", above=0),
    **_training("adapt", "SMUDA's adaptation", 100, 256, 1e-3),
    "adapt.samples": Setting(512, "GMM samples a class", above=0),
    "adapt.discrepancy": Setting("swd", "From target to GMM", choices=("swd", "sinkhorn")),
    "adapt.discrepancy_weight": Setting(1.0, "Its weight in the loss"),
    "adapt.projections": Setting(48, "SWD's directions", above=0),
    "adapt.sinkhorn_epsilon": Setting(0.1, "As a share of the mean cost", above=0),
    "adapt.sinkhorn_iterations": Setting(200, "When to give up", above=0),
    "adapt.entropy": Setting(0.02, "The entropy's weight: the paper's gamma"),
    "adapt.double_softmax": Setting(False, "Whether softmax is applied twice in that term"),
    "adapt.class_shares": Setting(
        "estimated",
        "Of the GMM's samples. Estimated: the most even that the confident rows allow",
        choices=_SHARES,
    ),
    "adapt.diversity": Setting(0.0, "The diversity term's weight"),
    "adapt.pseudo_labels": Setting(0.0, "The centroid term's weight"),
    "adapt.neighbours": Setting(0.0, "The neighbourhood term's weight"),
    "adapt.rescale": Setting(True, "Whether to refit the scaling on the target"),
    "adapt.source_use": Setting(
        "none",
        "Not private: loss adds the source's cross-entropy, and reference also matches its "
        "embeddings in place of the GMM",
        choices=("none", "loss", "reference"),
    ),
    "adapt.source_loss": Setting(1.0, "That cross-entropy's weight"),
    "ensemble.weighting": Setting(
        "confidence",
        "Of the sources' networks. Agreement is confidence times trust",
        choices=("confidence", "agreement", "swd", "uniform"),
    ),
    "ensemble.threshold": Setting(0.5, "What counts as confident: the paper's lambda", below=1),
    "clusters.share": Setting(0.3, "CMDA-OT's validation share", above=0, at_most=1),
    "clusters.neighbours": Setting(12, "In the clusters' graph; 0 chooses by silhouette"),
    "transport.epsilon": Setting((0.01,), "Entropy weights to try", above=0),
    "transport.eta": Setting((0.1,), "Class penalty weights to try, with each epsilon"),
    "transport.units": Setting(
        "relative", "Of both: the mean cost, or 1", choices=("relative", "absolute")
    ),
    "transport.slack": Setting(
        1.0, "How freely source rows gain and lose mass: 1 over its KL weight. 0 is balanced"
    ),
    "transport.penalty": Setting("l1l2", "The class penalty", choices=("l1l2", "lpl1")),
    "transport.keep": Setting(
        "gated", "When a source uses its transported rows", choices=("gated", "always", "never")
    ),
    "transport.estimate_prior": Setting(
        0.0, "How far a source's marginal moves to the pseudo-labels' class shares", at_most=1
    ),
    "transport.max_iterations": Setting(1000, "When to give up", above=0),
    "transport.memory_mb": Setting(512, "The budget of one plan", above=0),
    "client.widths": Setting((), "A CMDA-OT client's hidden layers", above=0, empty=True),
    **_training("client", "a client's training in each round", 60, 128, 0.04),
    **_supervised("client", 0.0),
    "federation.algorithm": Setting(
        "fedavg",
        "Peer-to-peer is a ring, in one process",
        choices=("fedavg", "fedsgd", "peer-to-peer"),
    ),
    "federation.send": Setting(
        "default",
        "What the sources see of the target. By default, rows in one process and a summary between "
        "machines; `--send-rows` sets rows",
        choices=("default", "summary", "rows"),
    ),
    "federation.rounds": Setting(3, "Of training and averaging", above=0),
    "federation.refine": Setting(
        True, "Whether the target fits the final model to its own clusters"
    ),
    "federation.weighting": Setting(
        "accuracy", "Of the clients' models", choices=("accuracy", "samples", "equal")
    ),
    **_training("decision", "DECISION's adaptation", 100, 256, 3e-4),
    "decision.weight_learning_rate": Setting(1e-2, "The source weights' rate"),
    "decision.pseudo_labels": Setting(0.3, "The centroid term's weight"),
    "decision.class_shares": Setting("equal", "What the diversity term aims for", choices=_SHARES),
    "auto.evidence": Setting(
        "best",
        "Best is a rehearsal where one is possible",
        choices=("best", "rehearsal", "label-free"),
    ),
    "auto.metric": Setting(
        "default",
        "`--metric`: what should be best",
        choices=("default", "accuracy", "balanced-accuracy", "auc", "rmse", "mae"),
    ),
    "auto.pooling": Setting(True, "False is `--no-pooling`: class Gaussians replace the rows"),
    "auto.budget": Setting(0.0, "`--budget`: seconds to aim for; 0 sets no limit"),
    "auto.folds": Setting(6, "The most sources that play the target", above=0),
    "auto.trees": Setting(100, "In a forest", above=0),
    "auto.methods": Setting(
        ("default",),
        "Whole methods as candidates: ours, or installed ones. Default is SMUDA where it may gain",
        empty=True,
    ),
    "auto.temperature": Setting(0.02, "The blend's softness", above=0),
    "auto.smoothing": Setting(1.5, "The weight of a row's neighbours, against its own of 1"),
    "auto.transport_rows": Setting(20_000, "The largest target for a method that needs rows"),
    "unknown.presence": Setting(
        "estimated",
        "Whether the target holds classes that no source has. Certain always marks some rows",
        choices=("estimated", "certain", "none"),
    ),
    "signals.front_end": Setting(
        "best",
        "What windows and clips become. Best is what does best with each source left out",
        choices=("best", *FRONT_ENDS, NETWORK),
    ),
    "signals.rate": Setting(0.0, "The rate to which all are brought; 0 takes the lowest of them"),
    "signals.smoothing": Setting(True, "Whether to smooth over time, where the folds gain by it"),
    **_training("raw", "training one network on all sources' pictures or signals", 700, 64, 4e-3),
    "raw.adapt_steps": Setting(240, "Steps of adapting that network", above=0),
    "raw.consistency": Setting(
        1.0, "The weight of an augmented row's agreement with the plain one"
    ),
    "backbone.follow": Setting(
        0.5, "How far a ResNet's batch norms move to each domain's own statistics", at_most=1
    ),
    **_training("finetune", "fine-tuning a backbone on each source", 0, 16, 1e-4),
    "compare.largest_batch": Setting(131072, "How far msda compare follows a gradient's cost"),
    "compare.seconds": Setting(60.0, "A gradient that would take longer is only compiled"),
    "compute.matmul": Setting(
        "float32",
        "Of networks and backbones. An accelerator is faster in the last two",
        choices=("float32", "tensorfloat32", "bfloat16"),
    ),
    "compute.lanes_per_device": Setting(0, "A limit on a chunk of lanes; 0 chooses by the device"),
    "compute.memory_mb": Setting(0, "Another such limit"),
    "compute.checkpoint_every": Setting(2000, "Steps between saves within a phase", above=0),
}
