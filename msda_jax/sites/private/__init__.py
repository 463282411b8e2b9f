"""Bundles with differential privacy. docs/privacy.md derives what they guarantee.

| Step | Code |
| --- | --- |
| What a site computes, and its sensitivity | `statistics` |
| The noise, and what it costs | `noise`, `ledger` |
| What the target makes of a release | `reading`, `discriminants`, `class_shares` |
"""
