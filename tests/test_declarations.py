"""Our declarations of the CUDA driver and NVML against NVIDIA's own headers.

What to check is read from our headers, so a new declaration is covered as soon as it is written.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
OURS = ROOT / "src" / "nvidia"
RESULT_TYPES = {"cuda.h": "CUresult", "nvml.h": "nvmlReturn_t"}

# These make NVIDIA's headers declare every exported symbol under its own name.
UNRENAMED = ["-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"]

# Older headers lack some of what we declare.
OLDEST = {"cuda.h": ("CUDA_VERSION", 13000), "nvml.h": ("NVML_API_VERSION", 12)}


def find_nvidia_header(name):
    toolkits = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    folders = [Path(toolkit) / "include" for toolkit in toolkits if toolkit]
    if name == "nvml.h" and os.environ.get("NVML_INCLUDE"):
        folders.insert(0, Path(os.environ["NVML_INCLUDE"]))

    macro, oldest = OLDEST[name]
    for path in (folder / name for folder in folders):
        version = path.exists() and re.search(rf"#define {macro}\s+(\d+)", path.read_text(errors="replace"))
        if version and int(version[1]) >= oldest:
            return path
    pytest.skip(f"no {name} with {macro} >= {oldest} in {', '.join(map(str, folders))}")


def read_source(path):
    """The file without comments and line continuations."""
    return re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", "", path.read_text(), flags=re.S)


def fields(body):
    """The path of each field in a struct's body, nested ones included."""
    for inner, name in re.findall(r"(?:struct \{(.*?)\}|[^;{]*?)\s*(\w+)(?:\[\w*\])?;", body, flags=re.S):
        yield name
        yield from (f"{name}.{field}" for field in fields(inner))


def numbers(source):
    """Expressions for every constant, and for the layout of every enum and struct."""
    yield from re.findall(r"^#define (\w+) +\S", source, flags=re.M)
    types = re.findall(r"^typedef (enum|struct|union) \{(.*?)^\} (\w+);", source, flags=re.S | re.M)
    assert len(types) == len(re.findall(r"typedef [^;]*\{", source)), "a type is declared in a form not understood here"
    for kind, body, name in types:
        # One that ends in an array of no size is as long as each release likes.
        open_ended = re.search(r"(\w+)\[\];", body)
        if not open_ended:
            yield f"sizeof({name})"
        yield f"_Alignof({name})"
        if kind == "enum":
            yield from re.findall(r"(\w+)[^,]*", body)
            continue
        for field in fields(body):
            yield f"offsetof({name}, {field})"
            yield f"sizeof((({name} *)0)->{field}{'[0]' if open_ended and field == open_ended[1] else ''})"


def signatures(name):
    """Maps each function's symbol to the type of a pointer to it."""
    source = read_source(OURS / name)
    table = {
        symbol: f"{RESULT_TYPES[name]} (*){params}" for symbol, params in re.findall(r"X\((\w+),\s*(\(.*?\))\)", source)
    }
    for result, symbol, params in re.findall(r"^__attribute__\S+ (.*?)(\w+)(\(.*\));", source, flags=re.M):
        table[symbol] = f"{result}(*){params}"
    return table


def evaluate(header, expressions, folder, preamble=""):
    """Maps each C expression to its value under the header."""
    lines = "".join(f'printf("%lld\\n", (long long)({expression}));\n' for expression in expressions)
    program = (
        f'#include <stddef.h>\n#include <stdio.h>\n#include "{header}"\n{preamble}\nint main(void) {{\n{lines}}}\n'
    )
    probe = folder / "probe"
    build = subprocess.run(
        [os.environ.get("CC", "cc"), "-std=gnu17", "-w", *UNRENAMED, f"-I{header.parent}", "-xc", "-", "-o", probe],
        input=program,
        text=True,
        capture_output=True,
    )
    assert build.returncode == 0, build.stderr
    return dict(zip(expressions, map(int, subprocess.check_output(probe).split()), strict=True))


def false_claims(header, claims, folder, preamble=""):
    assert claims
    return [claim for claim, holds in evaluate(header, claims, folder, preamble).items() if not holds]


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_constants_and_layouts_match(name, tmp_path):
    theirs = find_nvidia_header(name)
    expressions = list(numbers(read_source(OURS / name)))
    assert any(expression.startswith("offsetof") for expression in expressions)
    assert evaluate(OURS / name, expressions, tmp_path) == evaluate(theirs, expressions, tmp_path)


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_signatures_and_plain_types_match(name, tmp_path):
    theirs = find_nvidia_header(name)
    # C accepts a second typedef of a name only if it is of the same type.
    typedefs = "\n".join(re.findall(r"^typedef [^{\n]*;$", read_source(OURS / name), flags=re.M))
    claims = [
        f"__builtin_types_compatible_p(typeof(&{symbol}), {pointer})" for symbol, pointer in signatures(name).items()
    ]
    assert false_claims(theirs, claims, tmp_path, typedefs) == []


def test_simulator_dates_each_function_as_nvidia_does(tmp_path):
    """cudaTypedefs.h names each signature after the version from which cuGetProcAddress returns it."""
    theirs = find_nvidia_header("cuda.h").with_name("cudaTypedefs.h")
    since = dict(re.findall(r"#define CALL_(\w+)\s+(\d+),", read_source(ROOT / "sim" / "cuda" / "calls.h")))
    claims = []
    for symbol, pointer in signatures("cuda.h").items():
        base, stream = re.fullmatch(r"([^_]+)(?:_v\d)?(_pt..)?", symbol).groups("")
        claims.append(f"__builtin_types_compatible_p(PFN_{base}_v{since[symbol]}{stream}, {pointer})")
    assert false_claims(theirs, claims, tmp_path) == []
