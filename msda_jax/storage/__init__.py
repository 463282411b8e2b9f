"""Everything that is kept on disk. No format uses pickle."""
