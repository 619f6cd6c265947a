"""What users hold: `Database`, `Branch`, `Snapshot` and the rest, over any `Service`."""
