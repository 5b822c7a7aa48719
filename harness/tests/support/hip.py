"""Starts HIP, and fills some device memory with a kernel. The tests' probes go on from there."""

import ctypes
import re


def call(function, *arguments):
    status = getattr(hip, function)(*arguments)
    if status:
        raise RuntimeError(f"{function} returned {status}")


def attribute(number):
    value = ctypes.c_int()
    call("hipDeviceGetAttribute", ctypes.byref(value), number, 0)
    return value.value


def filled(size):
    memory = ctypes.c_void_p()
    call("hipMalloc", ctypes.byref(memory), ctypes.c_size_t(size))
    call("hipMemset", memory, 7, ctypes.c_size_t(size))
    call("hipDeviceSynchronize")
    return memory


hip = ctypes.CDLL("libamdhip64.so")
properties = ctypes.create_string_buffer(4096)
call("hipGetDeviceProperties", properties, 0)
target_id = re.search(rb"gfx[0-9a-f]{3,}[^\0]*", properties.raw[256:]).group().decode()
result = ctypes.create_string_buffer(1 << 20)
call("hipMemcpy", result, filled(len(result)), ctypes.c_size_t(len(result)), 2)
