"""Builds the test model: the first two layers of SmolLM2-135M-Instruct, as a float32 GGUF file.

It writes nonsense, but has the real tokenizer and chat template, goes through llama.cpp's real
cache, and reads prompts some fifteen times faster than all thirty layers.

    python -m tests.engines.build_model FOLDER [LAYERS]
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(folder):
    wanted = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    snapshot_download(MODEL, local_dir=folder, allow_patterns=wanted)


def write_shape(writer, config, layers):
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_vocabulary(writer, folder):
    spec = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = [""] * len(spec["model"]["vocab"])
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for token, number in spec["model"]["vocab"].items():
        tokens[number] = token
    for token in spec["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def widened(tensor):
    """A bfloat16 is the upper half of a float32."""
    halves = np.frombuffer(tensor["data"], dtype="<u2")
    pairs = np.stack([np.zeros_like(halves), halves], axis=1)
    return pairs.view("<f4").reshape(tensor["shape"])


def with_paired_rotation(matrix, head_size):
    """In each head, Transformers rotates row i with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    rows = [
        head + i + offset
        for head in range(0, len(matrix), head_size)
        for i in range(half)
        for offset in (0, half)
    ]
    return matrix[rows]


def write_tensors(writer, folder, config, layers):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, layers)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        target = names.get_name(name, try_suffixes=[".weight"])
        if target is None:  # a layer that is left out
            continue
        weights = widened(tensor)
        if ".attn_q." in target or ".attn_k." in target:
            weights = with_paired_rotation(weights, head_size)
        writer.add_tensor(target, weights)


def build(folder, layers=2):
    download(folder)
    config = json.loads((folder / "config.json").read_bytes())
    partial = folder / "model.partial"
    writer = gguf.GGUFWriter(partial, "llama")
    write_shape(writer, config, layers)
    write_vocabulary(writer, folder)
    write_tensors(writer, folder, config, layers)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(folder / "model.gguf")


if __name__ == "__main__":
    build(Path(sys.argv[1]), *map(int, sys.argv[2:]))
