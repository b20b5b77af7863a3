"""Image file extensions, and the revision of decoding. The Snakefile imports this module."""

READING_REVISION = 2  # of the pixels that a file decodes to; see also `is_reinterpreted`
RAW_EXTENSIONS = {".dng", ".cr2", ".cr3", ".nef", ".arw"}
# Includes unsupported formats, so that such files are reported instead of skipped.
EXTENSIONS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
EXTENSIONS |= {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".avif", ".heic", ".heif", ".hif"}
EXTENSIONS |= {".jxl", *RAW_EXTENSIONS}
