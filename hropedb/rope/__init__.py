"""The canonical rope, over the C core. This layer knows nothing of documents or storage."""
