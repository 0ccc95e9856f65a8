"""Draw the README's pictures: python docs/draw_pictures.py. Needs pdflatex, pdftoppm and chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

DOCS = Path(__file__).resolve().parent
MHDSL = sys.executable, "-m", "mhdsl"
BROWSER = "chromium", "--headless", "--no-sandbox", "--disable-background-networking", "--hide-scrollbars"
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--user-data-dir=profile"
COMMANDS = (
    (*MHDSL, "derive", "radon.mh", "--only", "tau,a", "--out", "page.tex"),
    ("pdflatex", "-interaction=batchmode", "page.tex"),
    ("pdftoppm", "-png", "-singlefile", "-r", "130", "-H", "1400", "page.pdf", "derivation"),
    (*MHDSL, "sample", "radon.mh", "--data", "radon.csv", "--seed", "1", "--out", "radon.nc"),
    (*MHDSL, "report", "radon.nc", "--var", "tau,b,sigma"),
    (*BROWSER, *OFFLINE, "--window-size=1240,1440", "--screenshot=report.png", "radon.html"),
)

with tempfile.TemporaryDirectory() as folder:
    for name in ("radon.mh", "radon.csv"):
        shutil.copy(DOCS.parent / "examples" / "gallery" / name, folder)
    for command in COMMANDS:
        subprocess.run(command, cwd=folder, check=True)
    for name in ("derivation.png", "report.png"):
        picture = Image.open(Path(folder, name)).convert("RGB")
        trimmed = ImageOps.expand(picture.crop(ImageOps.invert(picture).getbbox()), 16, "white")
        # A palette keeps each file near 100 kB or less.
        trimmed.quantize(128, Image.Quantize.FASTOCTREE).save(DOCS / name, optimize=True)
