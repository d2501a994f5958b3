"""Hardware-dependent configuration. The command line applies it, `training.train` a part, and `zoo` none."""

import atexit
import ctypes
import gc
import mmap
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

# The parameter ids of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8
HEAP_BYTES = 1 << 30  # virtual address space; only pages that are written use memory
XLA_X86_FLAGS = "--xla_cpu_prefer_vector_width=512"
# Use oneDNN for large matrix products, and XLA's YNNPACK for reductions and small products.
XLA_LARGE_OP_FLAGS = (
    " --xla_cpu_use_onednn=true --xla_cpu_experimental_onednn_custom_call=true"
    " --xla_cpu_experimental_ynn_fusion_type=reduce,individual_dot"
)


def start_tensorflow(small_ops: bool = False) -> None:
    """Imports TensorFlow with tuned settings and no start-up logs. Existing environment variables take precedence.

    Args:
        small_ops: the workload is many small ops, as in translation. For those, the overhead of oneDNN exceeds its
            speedup, and on two cores so does the overhead of intra-op threads.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0" if small_ops else "1")
    if small_ops and os.cpu_count() == 2:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    set_xla_flags(small_ops)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    tune_allocator()
    tune_garbage_collector()
    original_stderr = os.dup(2)
    try:
        if is_quiet:  # TensorFlow logs its first lines before it reads the log level.
            with open(os.devnull, "w") as devnull:
                os.dup2(devnull.fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        os.dup2(original_stderr, 2)
        os.close(original_stderr)
    if is_quiet:
        tf.get_logger().setLevel("ERROR")


def set_xla_flags(small_ops: bool = False) -> None:
    """XLA reads its flags once, so this has no effect after its first use."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("XLA_FLAGS", XLA_X86_FLAGS if small_ops else XLA_X86_FLAGS + XLA_LARGE_OP_FLAGS)


def tune_garbage_collector() -> None:
    """Tracing and reading data create millions of long-lived objects, which it would scan often and at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@cache
def tune_allocator() -> None:
    """Retains freed memory, in huge pages. By default glibc unmaps it, which causes page faults at every step."""
    if platform.libc_ver()[0] != "glibc" or any(name.startswith("MALLOC_") for name in os.environ):
        return
    libc = ctypes.CDLL(None)
    for option, value in (
        (M_TRIM_THRESHOLD, 2 * HEAP_BYTES - 1),
        (M_MMAP_THRESHOLD, 2 * HEAP_BYTES - 1),
        (M_ARENA_MAX, 1),
    ):
        libc.mallopt(option, value)
    libc.valloc.restype = ctypes.c_void_p
    heap = ctypes.c_void_p(libc.valloc(HEAP_BYTES))
    libc.madvise(heap, HEAP_BYTES, mmap.MADV_HUGEPAGE)
    libc.free(heap)  # Later allocations reuse it.


def release_memory() -> None:
    """Returns the freed memory that `tune_allocator` retains to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def describe_devices() -> tuple[str, str | None]:
    """The names of the training devices, and a warning if the machine has a GPU that TensorFlow cannot use."""
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        names = (tf.config.experimental.get_device_details(gpu).get("device_name", "a GPU") for gpu in gpus)
        return ", ".join(names), None
    description = f"the CPU, with {os.cpu_count()} cores"
    is_gpu_disabled = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or tf.config.list_physical_devices("GPU")
    if is_gpu_disabled or not _has_nvidia_gpu():
        return description, None
    warning = (
        "This machine has an NVIDIA GPU that TensorFlow cannot use. Install attention-zoo's `gpu` extra, in an "
        "environment without PyTorch. TF_CPP_MIN_LOG_LEVEL=0 shows which library fails to load."
    )
    return description, warning


def _has_nvidia_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    return b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).stdout


def select_precision(fits_float16: bool = True) -> tuple[str, str]:
    """The fastest dtype policy for this machine, and the reason for the choice."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    cpuinfo = Path("/proc/cpuinfo")
    precision, reason = select_precision_for_devices(
        [detail.get("compute_capability", (0, 0)) for detail in details],
        set(cpuinfo.read_text().split()) if cpuinfo.exists() else set(),
    )
    if precision == "mixed_float16" and not fits_float16:
        return "float32", "the model overflows float16"
    return precision, reason


def select_precision_for_devices(gpu_capabilities: list[tuple[int, int]], cpu_flags: set[str]) -> tuple[str, str]:
    if gpu_capabilities:
        if min(gpu_capabilities) >= (8, 0):
            return "mixed_bfloat16", "the GPU has bfloat16 tensor cores"
        if min(gpu_capabilities) >= (7, 0):
            return "mixed_float16", "the GPU has float16 tensor cores"
        return "float32", "the GPU has no tensor cores"
    if cpu_flags & {"amx_bf16", "avx512_bf16"}:
        return "mixed_bfloat16", "the processor has bfloat16 instructions"
    return "float32", "the processor has no bfloat16 instructions"


def should_compile(step_count: int, shape_count: int, step_cost: int, trains_convolutions: bool = False) -> bool:
    """Whether XLA saves time. Compiling one batch shape is amortized in about 100 steps, or more if tiny on a CPU.

    Args:
        step_cost: the tokens of a batch times the parameters of the model.
        trains_convolutions: whether any convolution is trainable. XLA makes those slower on a CPU.
    """
    import tensorflow as tf

    is_faster_on_cpu = step_count * step_cost > 10**11 * shape_count and not trains_convolutions
    return step_count > 100 * shape_count and (is_faster_on_cpu or bool(tf.config.get_visible_devices("GPU")))
