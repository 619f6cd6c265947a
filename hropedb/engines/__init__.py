"""Clients and tokenizers for vLLM, SGLang and llama.cpp."""
