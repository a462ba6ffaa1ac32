"""What `auto` does to the loss and the ECE of the networks that `make reproduce` has trained.

python -m benchmarks.auto_ece
"""

from pathlib import Path

import ic_tool
from ic_tool.training.config import read_config
from ic_tool.training.state import state_path


def main():
    print("| Network | Chosen | Loss | ECE | A calibrated model shows up to |\n|---|---|--:|--:|--:|")
    for config in sorted(Path("sample_configs/train").glob("*.yaml")):
        for path in (Path(f"runs/models/{config.stem}{seed}.pt") for seed in ("", "-0")):
            if not path.exists() or state_path(path).exists():
                continue
            report = ic_tool.calibrate(path, read_config(config).data, ic_tool.Settings(dry_run=True))
            before, *_, after = report.results
            if after.noise_floor:
                loss, ece = (f"{before.metrics[name]:.4f} → {after.metrics[name]:.4f}" for name in ("nll", "ece"))
                print(
                    f"| {config.stem} | {report.calibration.chosen} | {loss} | {ece} | {after.noise_floor.high:.4f} |"
                )


if __name__ == "__main__":
    main()
