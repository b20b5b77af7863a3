"""Save and load the state of an invocation. Jobs read this state, never the user's study file."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from parafovea import __version__
from parafovea.errors import ParafoveaError
from parafovea.io.files import FORMAT_VERSION, write_text_atomically
from parafovea.io.stored_keys import from_stored_dict, to_stored_dict
from parafovea.migrations import format1_fingerprints, format2_state
from parafovea.planner.input_hashing import PreviousInvocation
from parafovea.project import read_yaml
from parafovea.study.fingerprints import InputFingerprints
from parafovea.study.model import InvocationState, Study
from parafovea.study.paths import StudyPaths


def save_study(study: Study) -> None:
    study_paths = study.paths
    settings = study.settings.to_stored_config()
    for fingerprint, hashes in study.fingerprints.file_indexes.items():
        if hashes:
            write_text_atomically(study_paths.get_index_file(fingerprint), json.dumps(hashes))
    state = {
        "format": FORMAT_VERSION,
        "parafovea_version": __version__,
        "settings": settings,
        "facts": study.fingerprints.to_dict(),
        "decisions": to_stored_dict(study.invocation),
    }
    for path in (
        study_paths.get_invocation_file(study.invocation.invocation_id),
        study_paths.state_file,
    ):
        write_text_atomically(path, json.dumps(state))
    text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
    write_text_atomically(study_paths.config_file, text)


def read_state(path: Path) -> dict[str, Any]:
    try:
        state = dict(json.loads(path.read_bytes()))
        if state.get("format", 0) > FORMAT_VERSION:
            raise ParafoveaError(
                f"{path} has format {state['format']}; upgrade Parafovea to read it."
            )
        if not {"settings", "facts"} <= state.keys():
            raise KeyError
        format2_state.add_missing_keys(state)
    except FileNotFoundError:
        raise ParafoveaError(f"{path} is missing, so no study has been started there.") from None
    except ValueError, KeyError, TypeError:
        raise ParafoveaError(
            f"{path} is damaged. Restore it, or delete it: the next run rewrites it if the data "
            "set and the plug-ins are present, and no result is lost."
        ) from None
    return state


def _parse_fingerprints(state: dict[str, Any], study_paths: StudyPaths) -> InputFingerprints:
    if state["format"] == 1:
        return format1_fingerprints.convert_fingerprints(state, study_paths)
    return InputFingerprints.from_dict(state["facts"])


def parse_invocation(state: dict[str, Any] | None) -> InvocationState:
    return from_stored_dict(InvocationState, state.get("decisions", {}) if state else {})


def get_previous_invocation(state: dict[str, Any], study_paths: StudyPaths) -> PreviousInvocation:
    fingerprints = _parse_fingerprints(state, study_paths)
    if not fingerprints.working_directory:
        directory = format2_state.infer_working_directory(fingerprints, study_paths.root.name)
        fingerprints = replace(fingerprints, working_directory=directory)
    return PreviousInvocation(
        format2_state.resolve_stored_settings(state["settings"]), fingerprints
    )


def read_defaults(state: dict[str, Any] | None, study_paths: StudyPaths) -> dict[str, Any]:
    """Return the defaults that a stored study keeps, from config.yaml if it has no `state`."""
    if state and state["format"] > 2:
        return dict(parse_invocation(state).defaults)
    if state:
        return format2_state.infer_defaults(state["settings"])
    if study_paths.config_file.exists():
        return format2_state.infer_defaults(read_yaml(study_paths.config_file))
    return {}


def load_study(root: Path, invocation_id: str = "") -> Study:
    """Load the study in `root` as an invocation saved it, by default the latest one."""
    study_paths = StudyPaths(root)
    state = read_state(
        study_paths.get_invocation_file(invocation_id) if invocation_id else study_paths.state_file
    )
    fingerprints = _parse_fingerprints(state, study_paths)
    settings = format2_state.resolve_stored_settings(state["settings"])
    return Study(settings, fingerprints, study_paths, parse_invocation(state))


def read_file_index(study_paths: StudyPaths, fingerprint: str) -> dict[str, str]:
    """Return the SHA-256 of each file in the image directory that has `fingerprint`."""
    path = study_paths.get_index_file(fingerprint)
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
