"""Draw one figure."""

from parafovea.figures import drawing
from parafovea.jobs.presentation import FigureJob


def write_figure(job: FigureJob) -> None:
    pdf_path, png_path = job.list_output_paths()
    drawing.save_figure(
        drawing.draw_figure(job.study, job.figure_spec),
        pdf_path,
        png_path,
        job.study.settings.figures.dpi,
    )
