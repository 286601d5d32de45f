"""The options page and the Boutiques descriptor, both generated from the parser."""

import argparse
import json
from pathlib import Path
from typing import Any

from connharm import errors
from connharm.version import __version__

# The BIDS execution specification has had no release, and this is what its draft calls itself.
SPEC_VERSION = "0.1.0.dev"
# The names that the BIDS execution specification gives to these inputs.
STANDARD_IDS = {
    "bids_dir": "InputDataset",
    "output_dir": "OutputLocation",
    "analysis_level": "AnalysisLevel",
    "help": "Help",
    "version": "ToolVersion",
}
SPEC_LEVELS = {"subject": "participant", "dataset": "group"}


def _help(action: argparse.Action) -> str:
    return (action.help or "").replace("%%", "%")


def _error_kinds() -> list[type[errors.ConnharmError]]:
    return sorted(errors.ConnharmError.__subclasses__(), key=lambda kind: kind.exit_code)


def options_page(parser: argparse.ArgumentParser) -> str:
    lines = ["# Options", "", "<!-- Generated from the parser by `make docs`. -->", ""]
    lines += ["```text", str(parser.usage), "```", ""]
    lines += ["Options may be spelled with underscores, as in `--participant_label`."]
    for group in parser._action_groups:
        title = {"positional arguments": "Arguments", "options": "General"}.get(str(group.title))
        lines += ["", f"## {title or group.title}", "", "| Option | Meaning |", "|---|---|"]
        lines += [f"| {_usage(action)} | {_markdown(action)} |" for action in group._group_actions]
    lines += ["", "## Exit codes", "", "| Code | Meaning |", "|---|---|", "| 0 | Success. |"]
    lines += ["| 1 | A fault in connharm itself, with a traceback. |"]
    lines += [f"| {kind.exit_code} | {kind.__doc__} |" for kind in _error_kinds()]
    return "\n".join([*lines, "| 130 | Interrupted, or ended by SIGTERM. |", ""])


def _markdown(action: argparse.Action) -> str:
    return _help(action).replace("*", r"\*")


def _usage(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    if action.choices:
        value = "{" + ",".join(action.choices) + "}"
    value = "" if action.nargs == 0 else f"{value} ..." if action.nargs == "+" else value
    return f"`{', '.join(action.option_strings)} {value}`".replace("` ", "`").replace(" `", "`")


def boutiques_descriptor(parser: argparse.ArgumentParser) -> str:
    inputs = [_input(action) for action in parser._actions]
    inputs.sort(key=lambda entry: entry["optional"])
    output = next(entry["value-key"] for entry in inputs if entry["id"] == "OutputLocation")
    descriptor = {
        "name": parser.prog,
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "container-image": {"type": "docker", "image": f"connharm:{__version__}"},
        "custom": {"BIDSAppSpecVersion": SPEC_VERSION},
        "inputs": inputs,
        "output-files": [{"id": "results", "name": "The output dataset", "path-template": output}],
        "error-codes": [{"code": k.exit_code, "description": k.__doc__} for k in _error_kinds()],
    }
    return json.dumps(descriptor, indent=2) + "\n"


def _input(action: argparse.Action) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "id": STANDARD_IDS.get(action.dest, action.dest),
        "name": action.dest.replace("_", " "),
        "description": _help(action),
        "value-key": f"[{action.dest.upper()}]",
        "type": _type(action),
        "optional": bool(action.option_strings),
    }
    if action.option_strings:
        entry["command-line-flag"] = next(s for s in action.option_strings if s.startswith("--"))
    if action.nargs == "+":
        entry["list"] = True
    if action.dest == "bids_dir":
        # The specification's form for an app that also takes its arguments by position.
        entry |= {"list": True, "min-list-entries": 1, "max-list-entries": 1}
        entry["description"] += " The list has one entry, so it has no order."
    if action.choices:
        entry["value-choices"] = list(action.choices)
    if action.dest == "analysis_level":
        entry["value-choices"] += list(SPEC_LEVELS)
    if _result_type(action) is int:
        entry["integer"] = True
    return entry


def _result_type(action: argparse.Action) -> Any:
    return getattr(action.type, "__annotations__", {}).get("return")


def _type(action: argparse.Action) -> str:
    if action.nargs == 0:
        return "Flag"
    if action.type is Path and action.dest not in ("output_dir", "work_dir"):
        return "File"
    return "Number" if _result_type(action) in (int, float) else "String"
