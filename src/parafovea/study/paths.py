"""The path of each file of a study. Arguments may be Snakemake wildcards."""

from dataclasses import dataclass
from pathlib import Path

from parafovea.training.outputs import HISTORY_FILENAME, get_checkpoint_filename


@dataclass(frozen=True)
class StudyPaths:
    root: Path

    @property
    def config_file(self) -> Path:
        return self.root / "config.yaml"

    @property
    def state_file(self) -> Path:
        return self.root / "provenance/study.json"

    @property
    def manifest_file(self) -> Path:
        return self.root / "manifest.csv"

    @property
    def source_directory(self) -> Path:
        """Generated scenes, or the selected classes of a tar file."""
        return self.root / "sources"

    @property
    def decoder_file(self) -> Path:
        return self.root / "decoder.safetensors"

    @property
    def report_file(self) -> Path:
        return self.root / "report.html"

    @property
    def archive_directory(self) -> Path:
        """Has a subdirectory, structured like the study, per invocation that archived files."""
        return self.root / "replaced"

    @property
    def backup_directory(self) -> Path:
        return self.root / "provenance/spares"

    @property
    def manifest_backup_file(self) -> Path:
        return self.backup_directory / self.manifest_file.name

    @property
    def lock_file(self) -> Path:
        return self.root / "provenance/lock"

    def has_networks(self) -> bool:
        return any((self.root / "networks").glob("*/*/run-*/*.safetensors"))

    def get_invocation_file(self, invocation_id: str) -> Path:
        return self.root / f"provenance/starts/{invocation_id}.json"

    def get_index_file(self, fingerprint: str) -> Path:
        """Lists the name and hash of each file in an image directory."""
        return self.root / f"provenance/files/{fingerprint}.json"

    def get_duplicates_file(self, key: str) -> Path:
        return self.root / f"provenance/duplicates/{key}.csv"

    def get_log_file(self, rule: str, *arguments: object) -> Path:
        return self.root / "logs" / f"{'/'.join(map(str, (rule, *arguments)))}.log"

    def get_shard_file(self, rendering: str, index: int | str) -> Path:
        return self.root / f"images/{rendering}/shard-{index}.h5"

    def get_fixation_shard_file(self, rendering: str, index: int | str) -> Path:
        return self.root / f"images/{rendering}/fixations-{index}.h5"

    def get_counterparts_file(self, rendering: str) -> Path:
        return self.root / f"images/{rendering}/files.csv"

    def get_match_file(self, rendering: str) -> Path:
        return self.root / f"matching/{rendering}.h5"

    def get_quality_file(self, rendering: str) -> Path:
        return self.root / f"quality/{rendering}.h5"

    def get_model_check_file(self, backbone: str) -> Path:
        return self.root / f"provenance/models/{backbone}.json"

    def get_extractor_file(self, backbone: str) -> Path:
        return self.root / f"bodies/{backbone}.safetensors"

    def get_features_file(self, backbone: str, system: str) -> Path:
        return self.root / f"features/{backbone}/{system}.h5"

    def get_network_directory(
        self, backbone: str, system: str, run: int | str, resampled: bool = False
    ) -> Path:
        prefix = "resample" if resampled else "run"
        return self.root / f"networks/{backbone}/{system}/{prefix}-{run}"

    def get_checkpoint_file(
        self, backbone: str, system: str, run: int | str, epoch: int, resampled: bool = False
    ) -> Path:
        directory = self.get_network_directory(backbone, system, run, resampled)
        return directory / get_checkpoint_filename(epoch)

    def get_history_file(
        self, backbone: str, system: str, run: int | str, resampled: bool = False
    ) -> Path:
        return self.get_network_directory(backbone, system, run, resampled) / HISTORY_FILENAME

    def get_stimuli_file(self, experiment: str, rendering: str) -> Path:
        return self.root / f"stimuli/{experiment}/{rendering}.h5"

    def get_predictions_file(
        self, experiment: str, backbone: str, system: str, resampled: bool = False
    ) -> Path:
        name = f"resamples/{system}" if resampled else system
        return self.root / f"experiments/{experiment}/{backbone}/{name}.h5"

    def get_table_file(self, name: str) -> Path:
        return self.root / f"tables/{name}.csv"

    def get_figure_file(self, name: str, suffix: str = "pdf") -> Path:
        return self.root / f"figures/{name}.{suffix}"
