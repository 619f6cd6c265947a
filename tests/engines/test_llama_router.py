"""llama.cpp's router mode, in which every route needs the model's name."""

import pytest

from hropedb import NotFoundError, export
from tests import needs
from tests.engines.servers import model_folder, serving


@pytest.mark.slow
def test_a_model_behind_the_router_is_inspected_and_tokenizes(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in ("one", "two"):
        (models / f"{name}.gguf").symlink_to(model_folder() / "model.gguf")
    program = needs.setting("HROPEDB_LLAMA_SERVER", "llama-server, which .ci/llama installs")
    flags = ("--offline", "--no-ui", "--threads", 1, "--parallel", 2, "--ctx-size", 1024)
    settings = {"LLAMA_CACHE": str(tmp_path), "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    with serving([program, "--models-dir", models, *flags], settings) as router:
        with export.Engine(router.url, model="two") as engine:
            assert (engine.caches, engine.context_tokens) == (2, 512)
            asked = [{"id": "q", "chunks": ["c"], "question": "Why?"}]
            prompts = export.prompts(asked, {"c": "Tides."}, tokenizer=engine.tokenizer)
            [result] = export.run(prompts, engine, params={"max_tokens": 1})
            assert result.error is None and result.cached_tokens == 0
        with export.Engine(router.url) as engine:
            assert engine.model == "two"
        with pytest.raises(NotFoundError, match="one, two"):
            export.Engine(router.url, model="three")
