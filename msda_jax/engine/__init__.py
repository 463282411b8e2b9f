"""Runs steps as lanes on devices and hosts, and keeps finished phases."""
