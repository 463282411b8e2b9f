"""Image backbones: loading, embedding and fine-tuning."""
