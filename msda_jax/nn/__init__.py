"""Networks, their steps and their preprocessing."""
