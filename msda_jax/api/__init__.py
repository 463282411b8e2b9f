"""The Python interface: from paths and frames to results and files."""
