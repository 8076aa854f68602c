"""The latest outcome of each section, in a JSON file, so that sections can be run one at a time."""

import json
import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from .measure import Figure, Unusable


@dataclass
class Outcome:
    figures: list[Figure] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failed: bool = False
    started: str = field(default_factory=lambda: time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()))


def load(path: Path, setting: str) -> dict[str, Outcome]:
    if not path.exists():
        return {}
    advice = "delete it, or name another file with --json"
    try:
        saved = json.loads(path.read_text())
        if saved["setting"] != setting:
            raise Unusable(f"{path} was measured on another setting ({saved['setting']}); {advice}")
        names, outcomes = [one.name for one in fields(Figure)], {}
        for section, record in saved["sections"].items():
            figures = [Figure(*(figure[name] for name in names)) for figure in record["figures"]]
            outcomes[section] = Outcome(**record | {"figures": figures})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Unusable(f"{path} does not hold the benchmark's results ({error!r}); {advice}") from error
    return outcomes


def save(path: Path, setting: str, section: str, outcome: Outcome) -> None:
    """Replaces that section, and keeps the others."""

    def record(one: Outcome) -> dict[str, object]:
        figures = [asdict(figure) | {"ratio": figure.ratio, "met": figure.met} for figure in one.figures]
        return asdict(one) | {"figures": figures}

    sections = {name: record(one) for name, one in (load(path, setting) | {section: outcome}).items()}
    path.parent.mkdir(exist_ok=True, parents=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps({"setting": setting, "sections": sections}, indent=2) + "\n")
    partial.replace(path)
