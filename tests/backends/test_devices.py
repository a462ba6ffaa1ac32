"""What a GPU would show, with none: on a stand-in device, and by the words of CUDA's libraries."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from ic_tool.backends.torch.devices import is_out_of_memory
from ic_tool.data.prefetch import prefetched

HERE = Path(__file__).parent


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="needs a C++ compiler, on Linux")
def test_on_a_stand_in_device():
    root, library = Path(torch.__file__).parent, Path("stand_in.so").absolute()
    flags = "-std=c++20", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    links = f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"
    subprocess.run(["c++", *flags, HERE / "stand_in.cpp", *links, "-o", library], check=True)

    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", HERE / "on_a_stand_in.py"]
    finished = subprocess.run(command, env=os.environ | {"STAND_IN": str(library)}, capture_output=True, text=True)

    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "GET was unable to find an engine to execute this computation",
        "MPS backend out of memory (MPS allocated: 9.01 GB)",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 4 bytes.",
    ],
)
def test_each_librarys_words_for_no_memory_are_known(text):
    assert is_out_of_memory(RuntimeError(text))
    assert not is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM"))


@pytest.mark.parametrize(("mebibytes", "most"), [(1, 18), (100, 4), (1000, 3)])
def test_large_batches_are_not_read_as_far_ahead(monkeypatch, mebibytes, most):
    asked, submit = [], ThreadPoolExecutor.submit
    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *each: asked.append(each) or submit(*each))
    batch = torch.empty(1, dtype=torch.uint8).expand(mebibytes * 2**20)

    batches = prefetched(lambda _: batch, [np.arange(1)] * 40, workers=8)
    next(batches), next(batches)

    assert 1 + len(asked) == most
    assert len(list(batches)) == 38
