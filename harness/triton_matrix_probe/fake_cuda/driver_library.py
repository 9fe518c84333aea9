"""A library that Triton's C code takes for the vendor's. It only hands each call to `driver_calls`.

It has a name of its own, and only the modules that `c_modules` builds are linked to it. So torch, and whatever else
looks for the real library, finds what it would without us.
"""

from __future__ import annotations

import ctypes
import re
import threading
from collections.abc import Iterable

from triton_matrix_probe.contract.failures import NeedsRealGpu, describe, one_line
from triton_matrix_probe.fake_cuda import driver_calls, limits
from triton_matrix_probe.unknowns import guesses

NAME = "libtriton_matrix_driver.so"
# What a module calls in place of `dlopen`, whichever library it names.
OPEN = "triton_matrix_open"

_WORDS = 16  # more than any call has arguments
_CALL = re.compile(r"\b(?:cu|hip)[A-Z][A-Za-z0-9]+\b(?=\(|,)")

_COMMON = f"""
typedef unsigned long word;
void *dlopen(const char *, int), *dlsym(void *, const char *);
int (*triton_matrix_answer)(const char *, word *);
const char *(*triton_matrix_error)(void);
void *{OPEN}(const char *name, int mode) {{ return dlopen("{NAME}", 1); }}
#define FORWARD(symbol, name) int forward_##symbol() __asm__(#symbol); \\
  int forward_##symbol({", ".join(f"word w{n}" for n in range(_WORDS))}) {{ \\
    word words[] = {{{", ".join(f"w{n}" for n in range(_WORDS))}}}; \\
    return triton_matrix_answer(#name, words); \\
  }}
"""

_CUDA = """
int cuGetErrorString(int code, const char **text) { *text = triton_matrix_error(); return 0; }
"""

# The layout of the properties comes from Triton's own headers. HIP exports the old layout under the plain name, and
# gives the new one to those who ask `hipGetProcAddress`.
_HIP = f"""
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hip/hip_deprecated.h>
#include <string.h>
#define PROPERTIES(function, symbol, type) int function(type *, int) __asm__(symbol); \\
  int function(type *p, int ordinal) {{ \\
    int numbers[{len(driver_calls.HIP_PROPERTIES)}] = {{0}}; \\
    memset(p, 0, sizeof *p); \\
    word words[{_WORDS}] = {{(word)numbers, (word)p->gcnArchName, ordinal}}; \\
    int code = triton_matrix_answer("hipGetDeviceProperties", words); \\
    {" ".join(f"p->{name} = numbers[{index}];" for index, name in enumerate(driver_calls.HIP_PROPERTIES))} \\
    return code; \\
  }}
PROPERTIES(old_properties, "hipGetDeviceProperties", hipDeviceProp_tR0000)
PROPERTIES(new_properties, "hipGetDevicePropertiesR0600", hipDeviceProp_t)
const char *hipGetErrorString(hipError_t code) {{ return triton_matrix_error(); }}
int find(const char *, void **) __asm__("hipGetProcAddress");
int find(const char *name, void **found) {{
  *found = strncmp(name, "hipGetDeviceProperties", 22) ? dlsym({OPEN}(0, 0), name) : (void *)new_properties;
  return !*found;
}}
"""
_WRITTEN_IN_C = ("cuGetErrorString", "hipGetErrorString", "hipGetProcAddress", "hipGetDeviceProperties")

_last_error = threading.local()


def source(tritons_code: Iterable[str]) -> str:
    """It has each function that this code of Triton's may call, so that one which is new to us fails only if called."""
    prefix = "cu" if limits.is_nvidia() else "hip"
    named = {*driver_calls.ANSWERS, *(name for code in tritons_code for name in _CALL.findall(code))}
    names = sorted(name for name in named if name.startswith(prefix) and not name.startswith(_WRITTEN_IN_C))
    # CUDA's header renames a function when its arguments change.
    forwards = [f"FORWARD({name}{version}, {name})" for name in names for version in ("", "_v2")]
    return "\n".join([_COMMON, *forwards, _CUDA if limits.is_nvidia() else _HIP])


def load(path: str) -> None:
    library = ctypes.CDLL(path)
    for name, callback in (("triton_matrix_answer", _answer), ("triton_matrix_error", _error)):
        ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(callback, ctypes.c_void_p).value


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _answer(called: bytes, words: int) -> int:
    name = called.decode()
    try:
        if name not in driver_calls.ANSWERS:
            raise NeedsRealGpu(f"the virtual GPU's libcuda.so or libamdhip64.so lacks {name}")
        driver_calls.ANSWERS[name](*(ctypes.c_uint64 * _WORDS).from_address(words))
    except limits.RefusedError as error:
        return _fail(error.code, str(error))
    except BaseException as error:
        if isinstance(error, NeedsRealGpu):
            guesses.note_refusal(str(error))
        if call := driver_calls.launching.get():
            call.errors.append(error)
        return _fail(limits.NOT_SUPPORTED, describe(error))
    return 0


def _fail(code: int, text: str) -> int:
    _last_error.text = ctypes.create_string_buffer(one_line(text).encode("ascii", "replace"))
    return code


@ctypes.CFUNCTYPE(ctypes.c_void_p)
def _error() -> int:
    return ctypes.addressof(_last_error.text)
