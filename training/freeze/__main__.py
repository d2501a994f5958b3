import sys
from pathlib import Path

from training.freeze import freeze_run
from zoo.storage.run_directory import RunDirectory

if __name__ == "__main__":
    freeze_run(RunDirectory(Path(sys.argv[1])), Path(sys.argv[2]))
