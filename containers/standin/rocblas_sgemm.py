"""Launches one matrix product in rocBLAS, which aborts on a target that the library has no kernels for."""

import ctypes

from rocrand_uniform import call

SIZE = 64
NOT_TRANSPOSED = 111


def main() -> None:
    rocblas = ctypes.CDLL("librocblas.so.4")
    handle, left, right, product = (ctypes.c_void_p() for _ in range(4))
    for matrix in (left, right, product):
        call(rocblas, "hipMalloc", ctypes.byref(matrix), ctypes.c_size_t(SIZE * SIZE * 4))
    call(rocblas, "rocblas_create_handle", ctypes.byref(handle))
    one = ctypes.byref(ctypes.c_float(1))
    shape = (NOT_TRANSPOSED, NOT_TRANSPOSED, SIZE, SIZE, SIZE)
    call(rocblas, "rocblas_sgemm", handle, *shape, one, left, SIZE, right, SIZE, one, product, SIZE)
    call(rocblas, "hipDeviceSynchronize")
    print("launched rocblas_sgemm")


if __name__ == "__main__":
    main()
