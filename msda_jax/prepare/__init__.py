"""From files and frames to a `Problem`: reading, columns, the task, cleaning and embedding."""
