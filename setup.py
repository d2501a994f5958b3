import sys
from pathlib import Path

from setuptools import find_packages, setup

if sys.version_info[:2] != (3, 14):
    sys.exit("attention-zoo requires Python 3.14, the newest that TensorFlow supports: uv venv --seed --python 3.14")

setup(
    name="attention-zoo",
    version="0.3.0.dev0",
    description="The classic attention papers in Keras 3: train with one command, watch, and serve.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.14,<3.15",
    packages=find_packages(include=["zoo", "zoo.*", "training", "training.*"]),
    package_data={
        "zoo.plots": ["*.html", "*.css", "*.js"],
        "zoo.server.page": ["*.html", "*.css", "*.js"],
        "zoo.presets": ["*-*/*.*", "*-*/checkpoints/*"],
        "training.recipes": ["*.toml"],
        "training.tasks.tagging": ["*.sha256"],
        "training.tasks.translate": ["*.sha256"],
    },
    entry_points={"console_scripts": ["zoo = training.cli:main"]},
    install_requires=[
        "tensorflow>=2.22.1,<2.23",  # Exports must load in TF Serving, whose newest release is 2.21.
        "tensorflow-text>=2.22,<2.23",  # Its ops are compiled against one minor version of TensorFlow.
        "tensorboard>=2.22",
        "tensorflow-serving-api>=2.21",
        "keras>=3.16,<3.17",  # We and keras-hub import private names, which move between minor versions.
        "keras-hub>=0.34.1,<0.35",  # Run directories store its backbones by their private module paths.
        "av>=19",
        "fastapi>=0.171",
        "filelock",
        "grpcio",
        "h5py",
        "httpcore2!=2.19.0",  # The hub's client. That release raises OverflowError for a long HF_HUB_ETAG_TIMEOUT.
        "huggingface-hub>=1",
        "jiwer>=4",
        "matplotlib>=3.10",
        "numpy>=2,<2.6",  # TensorFlow 2.22 fails to import under 2.6, and does not exclude it.
        "onnx>=1.24",
        "onnxruntime>=1.32",
        "openpyxl",
        "orjson>=3.9",
        "pillow>=11.3",
        "platformdirs",
        "protobuf",
        "py3langid>=0.4",
        "pyarrow",
        "pydantic>=2.8",
        "python-calamine",
        "regex",
        "requests",
        "rich",
        "rouge-score>=0.1.2",
        "sacrebleu>=2",
        "safetensors",
        "scipy",
        "sentencepiece>=0.2.3",
        "soundfile>=0.12",
        "tomli-w",
        "typer>=0.19",
        "uvicorn>=0.59",
        "webencodings",
    ],
    extras_require={
        # cuDNN 9.11 dropped the V100 and older cards.
        "gpu": ["tensorflow[and-cuda]", "nvidia-cudnn-cu12>=9.10.2.21,<9.11"],
        "ctranslate2": ["ctranslate2>=4"],
        "dev": [
            "ctranslate2>=4",
            "hypothesis",
            "mypy",
            "psutil",
            "pycocoevalcap",
            "pytest",
            "pytest-xdist",
            "ruff",
            "selenium",
        ],
    },
)
