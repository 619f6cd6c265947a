"""Each module gives `empty_store(tmp_path)`: a context manager around a new store's location."""
