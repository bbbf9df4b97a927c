"""Builds a plugin: python -m kreflex.build plugin.py plugin.wasm"""

import os
import subprocess
import symtable
import sys
import tempfile
import traceback
from pathlib import Path

__all__: list[str] = []

_PACKAGE = Path(__file__).resolve().parent
# The compiler's own script may not be on PATH, but it is installed for this interpreter.
_COMPILE = """
import componentize_py, sys
try:
    componentize_py.script()
except AssertionError as error:  # How it reports an exception at the plugin's top level.
    sys.exit(str(error).partition("Stack backtrace:")[0].strip())
"""


def _exports(source: Path) -> list[str]:
    """Parses the plugin and does not import it: its top level must run only in wasm."""
    symbols = symtable.symtable(source.read_text(encoding="utf-8"), str(source), "exec")
    defined = {s.get_name() for s in symbols.get_symbols() if s.is_assigned() or s.is_imported()}
    return [name for name in ("filter", "trigger") if name in defined]


def _build(source: Path, output: Path) -> int:
    try:
        exports = _exports(source)
    except (OSError, SyntaxError, UnicodeError) as error:
        sys.exit("".join(traceback.format_exception_only(error)).rstrip())
    if not exports:
        sys.exit(f"{source} must define a function named filter or trigger")
    world = "plugin" if len(exports) == 2 else f"{exports[0]}-plugin"
    # The compiler bundles the packages of the environment that this variable names.
    venv = {"VIRTUAL_ENV": sys.prefix} if sys.prefix != sys.base_prefix else {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kreflex_app.py").write_text(
            f"from kreflex._guest import world\nWitWorld = world({source.stem!r}, {exports!r})\n",
            encoding="utf-8",
        )
        command = [sys.executable, "-c", _COMPILE, "--quiet"]
        command += ["--wit-path", str(_PACKAGE / "wit"), "--world", world]
        command += ["componentize", "kreflex_app", f"--output={output}"]
        command += [f"--python-path={path}" for path in (scratch, source.parent, _PACKAGE.parent)]
        return subprocess.run(command, env=os.environ | venv, check=False).returncode


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python -m kreflex.build SOURCE OUTPUT")
    sys.exit(_build(Path(sys.argv[1]), Path(sys.argv[2])))
