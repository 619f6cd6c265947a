"""An OpenAI-compatible front for serving engines, which lays documents out to hit their caches."""
