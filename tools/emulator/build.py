"""Compiles CUDA source into a host library, once for each content."""

import dataclasses
import fcntl
import hashlib
import itertools
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

from gpupick.backends.cuda.launch import kernel_signatures, without_comments
from tools import compile_kernels
from tools.compile_kernels import CompileError, Resources

ARCHITECTURE = 90  # the emulated device is an H100

_HERE = Path(__file__).parent
_COMMON_FLAGS = (
    *("-std=gnu++17", "-march=x86-64-v2", "-fPIC", "-fvisibility=hidden", f"-I{_HERE}"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-exceptions"),
    *("-fno-stack-protector", "-fcf-protection=none", "-fno-gnu-unique"),
)
_FAST_FLAGS = ("-O3",)
_CHECKED_FLAGS = (
    *("-O1", "-g", "--param=tsan-instrument-func-entry-exit=0"),
    "-fsanitize=thread,bounds-strict,alignment,return",
    "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift,float-cast-overflow",
)
_ALIGNMENT = r"(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)"
_SHARED_DECLARATION = re.compile(
    rf"(?:(?:\b(?:extern|static|volatile)|{_ALIGNMENT})\s+)*__shared__\b[^;]*;"
)


def cache_folder() -> Path:
    """Return the folder of finished builds, which may be deleted whenever no test runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpupick-emulator"


def device_resources(source: str, options: tuple[str, ...]) -> dict[str, Resources]:
    """Return what NVRTC says of each kernel, or raise `CompileError` as a GPU's compiler would."""

    def write(path: Path) -> None:
        kernels = compile_kernels.compile_source(source, ARCHITECTURE, options)
        path.write_text(json.dumps({name: dataclasses.astuple(k) for name, k in kernels.items()}))

    path = _cached(".json", (source, *options, Path(compile_kernels.__file__).read_text()), write)
    return {name: Resources(*values) for name, values in json.loads(path.read_text()).items()}


def host_library(source: str, checked: bool) -> Path:
    """Return a library that exports `emulator_launch`, and `emulated_NAME` for each kernel."""
    runtime = [
        str(_compiled((_HERE / name).read_text(), ("-O2", "-c")))
        for name in ("scheduler.cpp", "memory.cpp")
    ]
    kernels = _compiled(_host_source(source), (*(_CHECKED_FLAGS if checked else _FAST_FLAGS), "-c"))
    inputs = [*runtime, str(kernels)]
    return _cached(".so", inputs, lambda path: _gcc("-shared", "-Wl,-zdefs", *inputs, "-o", path))


def _host_source(source: str) -> str:
    numbers = itertools.count()
    kernels = _SHARED_DECLARATION.sub(
        lambda found: _host_shared(found[0], f"SharedDeclaration{next(numbers)}"),
        without_comments(source),
    )
    entries = [
        f'extern "C" [[gnu::visibility("default")]] void emulated_{name}(const emulator::Word* w)'
        f" {{ emulator::call({name}, w, std::make_index_sequence<{len(parameters)}>()); }}"
        for name, parameters in kernel_signatures(source).items()
    ]
    return "\n".join(
        ['#include "cuda.h"', '#line 1 "kernels.cu"', kernels, '#line 1 "entry"', *entries, ""]
    )


def _host_shared(declaration: str, struct: str) -> str:
    """Spell a `__shared__` declaration for the host, which no macro can do, on the same lines."""
    members = re.sub(r"\b(?:extern|static|__shared__)\b", "", declaration)
    bare = re.sub(r"<.*>", "", re.sub(rf"{_ALIGNMENT}|\[[^\]]*\]", "", members))
    names = [re.findall(r"\w+", declarator)[-1] for declarator in bare.split(",")]
    is_dynamic = re.search(r"\bextern\b", declaration)
    macro = "EMULATOR_DYNAMIC_SHARED" if is_dynamic else "EMULATOR_STATIC_SHARED"
    variables = " ".join(f"{macro}({struct}, {i}, {name})" for i, name in enumerate(names))
    # An array of unknown length may not be a struct's only member.
    return f"struct {struct} {{ char emulator_first; {members} }}; {variables}"


def _compiled(source: str, flags: tuple[str, ...]) -> Path:
    headers = [header.read_text() for header in sorted(_HERE.glob("*.h"))]
    flags = (*_COMMON_FLAGS, *flags)
    return _cached(
        ".o",
        (source, *headers, *(flag for flag in flags if not flag.startswith("-I"))),
        lambda path: _gcc(*flags, "-xc++", "-", "-o", path, source=source),
    )


def _gcc(*arguments: str | Path, source: str = "") -> None:
    run = subprocess.run(["g++", *arguments], input=source, capture_output=True, encoding="utf-8")
    if run.returncode:
        raise CompileError(f"the emulator cannot build this source:\n{run.stderr}")


def _cached(suffix: str, inputs: Iterable[str], write: Callable[[Path], None]) -> Path:
    """Return the file made from these inputs. Of many threads and processes, one makes it."""
    path = cache_folder() / (hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                unfinished = path.with_suffix(".unfinished")
                write(unfinished)
                unfinished.replace(path)
    return path
