import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {"hropedb", "hropedb_server", "hropedb_migrations"}


def test_the_version_is_the_projects_and_is_looked_up_only_when_asked_for():
    script = (
        "import sys; before = set(sys.modules); import hropedb;"
        "print('importlib.metadata' in set(sys.modules) - before, hropedb.__version__)"
    )
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["False", version]


def test_the_demo_runs_from_a_wheel_built_from_the_sdist(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("hropedb", "server", "migrations", "native"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.so"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)

    [wheel] = tmp_path.glob("hropedb-*-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == PACKAGES
    homes = (source, source / "server", source / "migrations")
    found = [p.relative_to(home) for home in homes for p in home.glob("hropedb*/**/*.*")]
    wanted = {p for p in found if p.parts[0] in PACKAGES and p.suffix != ".pyc"}
    assert [path for path in wanted if not (site / path).exists()] == []

    script = "import hropedb.cli as cli; print(cli.__file__); cli.main(['demo'])"
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert output.startswith(str(site))
    assert "stored fresh: yes" in output
    prefill = [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) +[\d.]+%", output)[-4:]]
    assert prefill == sorted(prefill, reverse=True) and prefill[2] < 0.9 * prefill[0]
