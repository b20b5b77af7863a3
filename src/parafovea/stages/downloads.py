"""Jobs that require network access."""

from parafovea.data import places365
from parafovea.io.download import download_file
from parafovea.jobs.sources import DezaDownloadJob, PlacesDownloadJob, Vgg16DownloadJob
from parafovea.transforms.codec.downloads import fetch_deza, fetch_vgg16


def download_vgg16(job: Vgg16DownloadJob) -> None:
    fetch_vgg16()


def download_deza(job: DezaDownloadJob) -> None:
    fetch_deza()


def download_places365(job: PlacesDownloadJob) -> None:
    archive = job.archive
    notes = (places365.TERMS, places365.DOWNLOAD_ADVICE)
    download_file(archive.url, job.output.path, archive.size_bytes, f"md5:{archive.md5}", *notes)
