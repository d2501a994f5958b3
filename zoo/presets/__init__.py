"""The trained models bundled with the package. Each is a small run directory, with its model card as README.md."""

from pathlib import Path

from zoo.common.errors import make_unknown_name_error
from zoo.storage import hub

PRESETS = {record.parent.name: record.parent for record in sorted(Path(__file__).resolve().parent.glob("*/run.json"))}


def is_preset(path: Path) -> bool:
    return path.resolve() in PRESETS.values()


def get_description(name: str) -> str:
    """The first line after the title of the preset's model card."""
    return (PRESETS[name] / "README.md").read_text(encoding="utf-8").splitlines()[2]


def locate_model(model: str | Path) -> Path | str:
    """Resolves `model` to a hub name, an existing directory, or a preset's directory, in that order."""
    if str(model).startswith(hub.PREFIX):
        return str(model)
    path = Path(model).expanduser()
    if path.exists() or str(model) != path.name:
        return path
    if path.name not in PRESETS:
        raise make_unknown_name_error("directory or preset", path.name, PRESETS)
    return PRESETS[path.name]
