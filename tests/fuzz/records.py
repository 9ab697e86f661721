"""An archive's records as one input, each after a line "=== NAME": no checksum is in the way."""

import io
import zipfile

MARK = b"\n=== "


def listed(archive: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        # Rushlight does not read these, so mutating them would be time lost.
        names = [n for n in opened.namelist() if not n.endswith(("debug_pkl", "serialization_id"))]
        return b"".join(MARK + name.encode() + b"\n" + opened.read(name) for name in names)


def zipped(listing: bytes) -> bytes:
    records = (record.partition(b"\n") for record in listing.split(MARK)[1:])
    named = {name[:200].decode("latin1").replace("\0", ""): data for name, _, data in records}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in named.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()
