"""Writing safely, to a disk or an object store. It knows no format."""
