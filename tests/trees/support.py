"""The oracles: a folder on disk, and git. A state maps each path to its mode and content."""

import os
import subprocess
from pathlib import Path


def lay_out(folder, files):
    """A value is content, a mode and content, or None to delete the file and its empty folders."""
    for name, value in sorted(files.items(), key=lambda item: item[1] is not None):
        path = folder / name
        path.unlink(missing_ok=True)
        if value is None:
            while (path := path.parent) != folder and not any(path.iterdir()):
                path.rmdir()
            continue
        mode, content = value if isinstance(value, tuple) else ("file", value)
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode == "link":
            path.symlink_to(os.fsdecode(content))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            path.chmod(0o755 if mode == "executable" else 0o644)


def on_disk(folder):
    state = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in folders + files):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink():
                state[name] = "link", os.fsencode(path.readlink())
            elif path.is_file():
                mode = "executable" if path.stat().st_mode & 0o100 else "file"
                state[name] = mode, path.read_bytes()
    return state


def in_tree(tree):
    return {file.path: (file.mode, tree.read(file.path)) for file in tree.entries()}


def commit(tree, changes, **options):
    return tree.commit(
        {path: value and value[1] for path, value in changes.items()},
        modes={path: value[0] for path, value in changes.items() if value},
        **options,
    )


class Git:
    def __init__(self, folder):
        self.folder, self._seconds = folder, 1_700_000_000
        self("init", "-q", "-b", "main", "--template=")

    def run(self, *words, stdin=None):
        self._seconds += 1
        who = {"NAME": "test", "EMAIL": "test@example.com", "DATE": f"{self._seconds} +0000"}
        env = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in who.items()}
        env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *words]
        return subprocess.run(
            command, cwd=self.folder, env=env, input=stdin, capture_output=True, check=False
        )

    def __call__(self, *words, stdin=None):
        done = self.run(*words, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def names(self, command, *words):
        return self(command, "-z", *words).split("\0")[:-1]

    def commit(self, message):
        self("add", "-A")
        self("commit", "-q", "--allow-empty", "-m", message)
