import pathlib
import re

from setuptools import find_packages, setup

HERE = pathlib.Path(__file__).parent

setup(
    name="tfadv",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "tfadv/__init__.py").read_text())[0],
    description="Adversarially robust classifiers for satellite, aerial and radar images",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[*find_packages(include=["tfadv", "tfadv.*"]), "tfadv.flags"],
    package_dir={"tfadv.flags": "flags"},
    package_data={
        "tfadv": ["py.typed"],
        "tfadv.evaluation": ["templates/*"],
        "tfadv.flags": ["*.cfg", "recipes/*.toml"],
    },
    include_package_data=False,
    entry_points={"console_scripts": ["tfadv = tfadv.cli.main:main"]},
    install_requires=[
        "absl-py>=2.1",
        "filelock>=3.13",
        "huggingface-hub>=0.25",
        "imagecodecs>=2024.6.1",
        "importlib-resources",  # tensorflow-datasets imports it without declaring it
        "jinja2>=3.1",
        "keras>=3.12,<4",
        "numpy>=1.26",
        "pillow>=10.3",
        "rasterio>=1.4",
        "safetensors>=0.4",
        "tensorboard>=2.20",
        "tensorflow>=2.20",
        "tensorflow-datasets>=4.9.9",
        "tqdm>=4.66",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]"],
        "tpu": ["tensorflow==2.20.*", "tensorflow-tpu==2.20.*"],
        "keras-cv": ["keras-cv==0.9.0", "keras<3.16"],
        "test": ["hypothesis", "pytest", "pytest-xdist", "scipy", "tifffile"],
        "lint": ["import-linter", "mypy", "ruff"],
        "bench": [
            "adversarial-robustness-toolbox",
            "foolbox",
            "matplotlib",
            "pyautoattack",
            "torch",
        ],
    },
)
