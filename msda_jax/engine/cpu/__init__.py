"""The tuning for XLA's CPU back end. No result depends on it beyond rounding."""
