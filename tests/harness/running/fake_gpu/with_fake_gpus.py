"""triton-matrix on a machine that has FAKE_GPUS of the model FAKE_CARD, which the modules here play."""

import os
import sys

from triton_matrix.cli.main import main
from triton_matrix.config import gpus
from triton_matrix.plan import detection
from triton_matrix.plan.cells import Device
from triton_matrix_probe.contract import tiers

detection.devices = lambda: tuple(
    Device(gpu=gpus.find(os.environ.get("FAKE_CARD", "h100")), driver="580.1", visibility={"FAKE_GPU": str(number)})
    for number in range(int(os.environ.get("FAKE_GPUS", 1)))
)
vars(tiers.HARDWARE)["module"] = os.environ.get("FAKE_HARDWARE", "fake_hardware")
vars(tiers.OTHER_GPU)["module"] = "fake_card"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]))
sys.exit(main())
