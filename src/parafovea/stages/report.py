"""Write report.html."""

from parafovea.io.files import write_text_atomically
from parafovea.jobs.presentation import ReportJob
from parafovea.report.page import render_report


def write_report(job: ReportJob) -> None:
    write_text_atomically(job.output.path, render_report(job.study))
