"""The zip that scripts/package builds."""

import os
import zipfile
from pathlib import Path

from harness import BINARIES, EXAMPLE, ROOT, run


def test_the_zip_depends_on_the_contents_alone(tmp_path: Path) -> None:
    binary, views = BINARIES / "rowfold-views", tmp_path / "any name.sql"
    views.write_bytes((EXAMPLE / "views.sql").read_bytes())
    zips = [tmp_path / "first.zip", tmp_path / "second.zip"]
    for years, output in enumerate(zips, start=20):
        os.utime(views, (0, years * 365 * 86400))
        run(ROOT / "scripts/package", "--binary", binary, "--views", views, "--output", output)

    assert zips[0].read_bytes() == zips[1].read_bytes()
    with zipfile.ZipFile(zips[0]) as archive:
        modes = {entry.filename: entry.external_attr >> 16 & 0o777 for entry in archive.infolist()}
        assert modes == {"bootstrap": 0o755, "views.sql": 0o644}
        assert archive.read("views.sql") == views.read_bytes()
