"""Accuracies in percent, as the papers print them."""

import pandas as pd

# Both papers fine-tune their backbones, so these are not like for like with frozen features.
MEANS = {
    "office31-resnet50": {"smuda": 91.2, "decision": 91.1},
    "office-caltech10-resnet50": {"smuda": 96.6, "cmda-ot": 96.5, "decision": 98.0},
}

CMDA_OT_TABLES = {
    "VLCS": pd.DataFrame(
        {
            "CMSD": [37.30, 52.74, 34.96, 31.02, 39.00],
            "DS": [39.52, 51.44, 41.87, 36.44, 42.31],
            "TCA+CMSD": [65.08, 54.63, 56.69, 80.84, 64.31],
            "TCA+WAF": [66.67, 54.81, 56.40, 80.53, 64.60],
            "TCA+WDS": [65.68, 56.71, 59.71, 81.22, 65.83],
            "TCA+WDSC": [65.82, 59.69, 61.76, 81.00, 67.05],
            "CMDA-OT": [69.0, 61.0, 67.0, 96.0, 73.25],
        },
        index=["V", "L", "S", "C", "AVG"],
    ),
    "Office-Caltech10": pd.DataFrame(
        {
            "ResNet-101": [85.4, 88.7, 99.1, 98.2, 92.9],
            "DAN": [89.2, 91.6, 99.5, 99.1, 94.8],
            "DCTN": [90.2, 92.7, 99.4, 99.0, 95.3],
            "MCD": [91.5, 92.1, 99.5, 99.1, 95.6],
            "M3SDA": [92.2, 94.5, 99.5, 99.2, 96.4],
            "CMDA-OT": [92.0, 95.1, 99.4, 99.2, 96.5],
        },
        index=["C", "A", "W", "D", "AVG"],
    ),
}
