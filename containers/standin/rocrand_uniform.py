"""Launches one rocRAND kernel, which aborts on a target that the library has no code for.

It does not check the numbers, so it can exit 0 over the stand-in driver.
"""

import ctypes
import sys

COUNT = 1024
DEFAULT_GENERATOR = 400


def call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    status = getattr(library, function)(*arguments)
    if status != 0:
        sys.exit(f"error: {function} returned {status}")


def main() -> None:
    # The library brings HIP, whichever release that is.
    hip = rocrand = ctypes.CDLL("librocrand.so.1")
    values, generator = ctypes.c_void_p(), ctypes.c_void_p()
    call(hip, "hipMalloc", ctypes.byref(values), ctypes.c_size_t(COUNT * ctypes.sizeof(ctypes.c_float)))
    call(rocrand, "rocrand_create_generator", ctypes.byref(generator), DEFAULT_GENERATOR)
    call(rocrand, "rocrand_generate_uniform", generator, values, ctypes.c_size_t(COUNT))
    call(hip, "hipDeviceSynchronize")
    print("launched rocrand_generate_uniform")


if __name__ == "__main__":
    main()
