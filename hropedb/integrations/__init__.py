"""hropedb under tools that people already use. Each needs the extra of its name."""
