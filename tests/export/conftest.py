import json

import pytest
from tokenizers import Tokenizer

from hropedb import export
from tests.engines.servers import model_folder


def library_tokenizer(folder):
    """The library's own, in either of its versions."""
    loaded = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return loaded.compile() if hasattr(loaded, "compile") else loaded


@pytest.fixture(scope="session")
def tokenizer():
    return export.load_tokenizer(model_folder())


@pytest.fixture(scope="session")
def reference():
    """The same tokenizer, straight from its library."""
    return library_tokenizer(model_folder())


@pytest.fixture(scope="session")
def without_special(tmp_path_factory):
    """The reference, told of no special token, so that it reads their spellings as text."""
    spec = json.loads((model_folder() / "tokenizer.json").read_bytes())
    folder = tmp_path_factory.mktemp("without-special")
    (folder / "tokenizer.json").write_text(json.dumps({**spec, "added_tokens": []}))
    return library_tokenizer(folder)


@pytest.fixture
def sentencepiece_folder(tmp_path):
    """Llama 2's kind: byte fallback, a space added at the start, NFC, a template that trims."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += [*"▁abcdefghijklmnopqrstuvwxyz<>/é", "▁a", "s>", "he"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    spec = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": pieces[i], "special": True} | flags for i in range(3)
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "first",
            "split": False,
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
            ],
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {piece: number for number, piece in enumerate(pieces)},
            "merges": [["▁", "a"], ["s", ">"], ["h", "e"]],
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ bos_token }}{{ m.role }}: {% generation %}"
        "{{ m.content | trim }}{% endgeneration %}{{ eos_token }}{% endfor %}"
    )
    return tmp_path
