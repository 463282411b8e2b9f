"""Networks, their preprocessing and inference."""
