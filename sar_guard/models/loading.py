"""Where a model runs, in what precision, and whether it must be downloaded first."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sar_guard.core.errors import ModelLoadError, logger

PRECISIONS = ("auto", "float32", "float16", "bfloat16")
PAIR_PRECISIONS = (*PRECISIONS, "int8")

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


def checked_device(device: str) -> str:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise ValueError(f"device must be auto, cpu, mps, cuda or cuda:N, not {device!r}")
    return device


def checked_precision(precision: str, allowed: tuple[str, ...] = PRECISIONS) -> str:
    if precision not in allowed:
        raise ValueError(f"precision must be one of {', '.join(allowed)}, not {precision!r}")
    return precision


def pick_device(device: str) -> str:
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*(["cuda"] if gpus else []), *gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if device == "auto":
        return present[0]
    if device not in present:
        raise ModelLoadError(f"device {device!r} is not available; this machine has {', '.join(present)}")
    return device


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has a class for it, which is a RuntimeError too.
    said = isinstance(error, RuntimeError) and re.search("out of memory|allocate memory", str(error))
    return bool(said) or isinstance(error, MemoryError)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Announce a download, and turn the many ways in which loading fails into one error."""
    from huggingface_hub import try_to_load_from_cache

    try:
        if not Path(name).is_dir():
            if name.startswith(("/", ".", "~")):
                raise FileNotFoundError("there is no such folder")
            if not any(isinstance(try_to_load_from_cache(name, file), str) for file in _WEIGHT_FILES):
                logger.warning("sar-guard: downloading the model %s (first use only)", name)
        yield
    except ModelLoadError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelLoadError(f"could not load the model {name!r}: {cause}") from error
