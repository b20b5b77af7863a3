"""Draw one of a study's figures, and leave Matplotlib's own settings as they were."""

from pathlib import Path

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages

from parafovea import plugins
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure
from parafovea.figures.fonts import add_fallback_fonts
from parafovea.io.files import write_atomically
from parafovea.jobs.figure_specs import FigureSpec
from parafovea.study.model import Study


@matplotlib.rc_context(style.RC_PARAMS)
def draw_figure(study: Study, spec: FigureSpec) -> CaptionedFigure:
    module, _, name = spec.entry_point.partition(":")
    draw_function = plugins.load_callable(f"parafovea.figures.{module}:draw_{name}")
    drawing: CaptionedFigure = draw_function(study, **spec.subject)
    for axes in drawing.figure.axes:  # ticks read rcParams when they are first created
        axes.get_xticklabels()
        axes.get_yticklabels()
    add_fallback_fonts(drawing.figure)
    return drawing


@matplotlib.rc_context(style.RC_PARAMS)
def save_figure(drawing: CaptionedFigure, pdf_path: Path, png_path: Path, dpi: int) -> None:
    """Write both files. The PNG's metadata holds the caption, for the report."""
    figure = drawing.figure
    caption = drawing.caption
    with write_atomically(png_path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=dpi, metadata={"Description": caption})
    figure.set_layout_engine("none")  # the PDF reuses the PNG's layout
    metadata = {"CreationDate": None, "Subject": caption}
    with (
        write_atomically(pdf_path) as temporary_path,
        PdfPages(temporary_path, metadata=metadata) as pages,
    ):
        pages.savefig(figure, dpi=dpi)
        for page in drawing.more_pages:
            add_fallback_fonts(page)
            pages.savefig(page, dpi=dpi)
