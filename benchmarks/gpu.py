"""The CUDA path beside its baselines, in one command: the classifier, then whole training steps.

python benchmarks/gpu.py [--device DEVICE]

It needs no data. `--device cpu` tries the script itself, at toy sizes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

SIZES = {
    "cuda": {
        "classifier.py": "--classes 85742 1000000 --loss pytorch-metric-learning plain arcface adacm",
        "train.py": "--backbone iresnet50 --batch-size 128 --steps 300",
    },
    "cpu": {
        "classifier.py": "--classes 1000 --loss plain adacm --precision fp32",
        "train.py": "--backbone small --batch-size 16 --steps 80",
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cuda", choices=SIZES)
device = parser.parse_args().device
if device == "cuda" and not torch.cuda.is_available():
    sys.exit("torch finds no GPU here.")
print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
for script, options in SIZES[device].items():
    print(f"\n{script} {options}", flush=True)
    command = [sys.executable, Path(__file__).with_name(script), "--device", device, *options.split()]
    subprocess.run(command, check=True)
