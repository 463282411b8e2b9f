"""Pretrained networks that turn images into rows."""
