"""A pydicom plugin for lossless JPEG, the commonest compression in a PACS.

Of pydicom's own two, one is under the GPL, and GDCM aborts the whole process on a damaged frame.
"""

from typing import Any

from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

PLUGIN = "petgate"
SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
#: pydicom looks for this and for `is_available` in a plugin's module.
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, ("imagecodecs",))
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(frame: bytes, runner: Any) -> bytes:
    import imagecodecs

    if _END_OF_IMAGE not in frame[-8:]:  # libjpeg would make up the rest
        raise EOFError
    return imagecodecs.jpeg8_decode(frame).astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
