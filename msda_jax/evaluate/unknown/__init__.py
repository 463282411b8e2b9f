"""Finds the target rows that are of no known class.

| Step | Code |
| --- | --- |
| What both signs share | `scenes` |
| Clusters that no class claims | `coverage` |
| Clusters far from every source row | `remoteness` |
| Whether either sign stands out from the rehearsal | `search` |
| The stored part, and what labels change | `fitting` |
"""
