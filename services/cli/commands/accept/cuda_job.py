"""The jobs of `tenure accept`. They need NVIDIA's driver, and no toolkit or Python package.

    list                  prints the UUID of each GPU that CUDA shows it
    work MIB STOP_FILE    holds that much memory, and computes until the file exists
    rest MIB STOP_FILE    the same, but it computes only at its start and its end
    reduce LIBRARY        sums an array across all its GPUs with NCCL

Each exits with 1, and says why, if a call fails or a result is wrong.
"""

import ctypes as c
import sys
import time
import uuid
from array import array
from pathlib import Path

MIB = 1024 * 1024
BLOCKS, THREADS, ADDITIONS = 4096, 256, 1000
WORDS = BLOCKS * THREADS
WORD_BYTES = 4
REST_SECONDS = 0.05
CUDA_ERROR_NO_DEVICE = 100
NCCL_UINT32, NCCL_SUM = 3, 0

# Each thread adds 1 to its own word, ADDITIONS times. The driver compiles it for whichever GPU.
KERNEL = f"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry count(.param .u64 words) {{
    .reg .u32 %index, %width, %thread, %left;
    .reg .u64 %word, %offset;
    .reg .pred %more;
    mov.u32 %index, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %index, %width, %thread;
    mul.wide.u32 %offset, %index, {WORD_BYTES};
    ld.param.u64 %word, [words];
    cvta.to.global.u64 %word, %word;
    add.u64 %word, %word, %offset;
    mov.u32 %left, {ADDITIONS};
again:
    red.global.add.u32 [%word], 1;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    ret;
}}
"""


class Cuda:
    def __init__(self) -> None:
        self._library = c.CDLL("libcuda.so.1")
        count = c.c_int()
        if self._library.cuInit(0) != CUDA_ERROR_NO_DEVICE:
            self.call("cuInit", 0)
            self.call("cuDeviceGetCount", c.byref(count))
        self.gpus = range(count.value)

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            name = c.c_char_p()
            self._library.cuGetErrorName(code, c.byref(name))
            sys.exit(f"{function} failed with {name.value.decode() if name.value else code}")

    def uuid_of(self, gpu: int) -> str:
        raw = c.create_string_buffer(16)
        self.call("cuDeviceGetUuid", raw, gpu)
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def use(self, gpu: int) -> None:
        context = c.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", c.byref(context), gpu)
        self.call("cuCtxSetCurrent", context)

    def allocate(self, size: int, fill: int) -> c.c_uint64:
        words = c.c_uint64()
        self.call("cuMemAlloc_v2", c.byref(words), c.c_size_t(size))
        self.call("cuMemsetD32_v2", words, fill, c.c_size_t(size // WORD_BYTES))
        self.call("cuCtxSynchronize")
        return words

    def require_words(self, words: c.c_uint64, expected: int) -> None:
        copy = c.create_string_buffer(WORDS * WORD_BYTES)
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", copy, words, c.c_size_t(len(copy)))
        if wrong := WORDS - array("I", copy.raw).count(expected % 2**32):
            sys.exit(f"{wrong:,} of {WORDS:,} results are wrong")


def compute(cuda: Cuda, mib: int, stop_file: Path, rests: bool) -> None:
    cuda.use(0)
    module, kernel = c.c_void_p(), c.c_void_p()
    cuda.call("cuModuleLoadData", c.byref(module), KERNEL.encode())
    cuda.call("cuModuleGetFunction", c.byref(kernel), module, b"count")
    words = cuda.allocate(max(mib * MIB, WORDS * WORD_BYTES), fill=0)
    parameters = (c.c_void_p * 1)(c.addressof(words))

    def add() -> int:
        cuda.call("cuLaunchKernel", kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
        cuda.call("cuCtxSynchronize")
        return ADDITIONS

    total = add()
    print("ready on", cuda.uuid_of(0), flush=True)
    while not stop_file.exists():
        if rests:
            time.sleep(REST_SECONDS)
        else:
            total += add()
    cuda.require_words(words, total + add())


def reduce(cuda: Cuda, library: str) -> None:
    nccl = c.CDLL(library)
    nccl.ncclGetErrorString.restype = c.c_char_p

    def call(function: str, *arguments: object) -> None:
        if code := getattr(nccl, function)(*arguments):
            sys.exit(f"{function} failed: {nccl.ncclGetErrorString(code).decode()}")

    arrays = []
    for gpu in cuda.gpus:
        cuda.use(gpu)
        arrays.append(cuda.allocate(WORDS * WORD_BYTES, fill=gpu + 1))
    ranks = (c.c_void_p * len(arrays))()
    call("ncclCommInitAll", ranks, len(arrays), None)
    call("ncclGroupStart")
    for words, rank in zip(arrays, map(c.c_void_p, ranks), strict=True):
        call("ncclAllReduce", words, words, c.c_size_t(WORDS), NCCL_UINT32, NCCL_SUM, rank, None)
    call("ncclGroupEnd")
    for gpu, words in enumerate(arrays):
        cuda.use(gpu)
        cuda.require_words(words, sum(each + 1 for each in cuda.gpus))
    for rank in map(c.c_void_p, ranks):
        call("ncclCommDestroy", rank)
    version = c.c_int()
    call("ncclGetVersion", c.byref(version))
    print(f"NCCL {version.value // 10000}.{version.value // 100 % 100}.{version.value % 100}")


def main(action: str, *arguments: str) -> None:
    cuda = Cuda()
    if action == "list":
        print(*map(cuda.uuid_of, cuda.gpus))
    elif action == "reduce":
        reduce(cuda, *arguments)
    else:
        compute(cuda, int(arguments[0]), Path(arguments[1]), rests=action == "rest")


if __name__ == "__main__":
    main(*sys.argv[1:])
