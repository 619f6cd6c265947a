"""Builds the test model: a tiny Llama with seeded random weights, GPT-2's tokenizer and ChatML.

It writes nonsense, but it goes through an engine's real tokenizer, chat template and cache, and
the tests judge only those. The folder has Hugging Face's files, and model.gguf for llama.cpp.

    python -m tests.engines.build_model FOLDER
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

TOKENIZER = "openai-community/gpt2"
SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>", "<file_sep>"]
CHAT_TEMPLATE = (
    "{% if messages[0]['role'] != 'system' %}"
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LAYERS, WIDTH, HEADS, INNER_WIDTH, CONTEXT_TOKENS = 2, 64, 1, 128, 8192
EPSILON, ROPE_BASE = 1e-5, 100_000.0


def write_hub_files(folder):
    """Returns the vocabulary, in the order of its ids."""
    spec = json.loads(Path(hf_hub_download(TOKENIZER, "tokenizer.json")).read_bytes())
    ids = spec["model"]["vocab"]
    for token in SPECIAL_TOKENS:
        ids[token] = len(ids)
        spec["added_tokens"].append(spec["added_tokens"][0] | {"id": ids[token], "content": token})
    for added in spec["added_tokens"]:
        added["normalized"] = False
    files = {
        "tokenizer.json": spec,
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "chat_template": CHAT_TEMPLATE,
        },
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": len(ids),
            "num_hidden_layers": LAYERS,
            "hidden_size": WIDTH,
            "num_attention_heads": HEADS,
            "intermediate_size": INNER_WIDTH,
            "max_position_embeddings": CONTEXT_TOKENS,
            "bos_token_id": ids["<|im_start|>"],
            "eos_token_id": ids["<|im_end|>"],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return sorted(ids, key=ids.get)


def write_shape(writer):
    writer.add_block_count(LAYERS)
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER_WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_rope_freq_base(ROPE_BASE)


def write_vocabulary(writer, folder, tokens):
    special = {"<|endoftext|>", *SPECIAL_TOKENS}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def write_weights(writer, tokens):
    random = np.random.default_rng(0)

    def matrix(rows, columns):
        return (random.standard_normal((rows, columns)) / columns**0.5).astype(np.float32)

    ones = np.ones(WIDTH, np.float32)
    writer.add_tensor("token_embd.weight", matrix(len(tokens), WIDTH))
    writer.add_tensor("output_norm.weight", ones)
    # It says only whole words, so an answer is valid text and runs to its `max_tokens`.
    is_word = [each[0] == "Ġ" and each[1:].isascii() and each[1:].isalpha() for each in tokens]
    writer.add_tensor(
        "output.weight", matrix(len(tokens), WIDTH) * 8 * np.float32(is_word)[:, None]
    )
    for layer in range(LAYERS):
        weights = {
            **{f"attn_{part}": matrix(WIDTH, WIDTH) for part in ("q", "k", "v", "output")},
            **{f"ffn_{part}": matrix(INNER_WIDTH, WIDTH) for part in ("gate", "up")},
            "ffn_down": matrix(WIDTH, INNER_WIDTH),
            "attn_norm": ones,
            "ffn_norm": ones,
        }
        for name, values in weights.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", values)


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tokens = write_hub_files(folder)
    partial = folder / "model.partial"
    writer = gguf.GGUFWriter(partial, "llama")
    write_shape(writer)
    write_vocabulary(writer, folder, tokens)
    write_weights(writer, tokens)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(folder / "model.gguf")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
