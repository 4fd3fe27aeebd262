"""Turning a JPEG without loss: libjpeg-turbo moves its coefficients, and none is computed again."""

from bopkit.errors import DataError


def turned_clockwise(jpeg: bytes) -> bytes:
    """Turn a JPEG a quarter, and drop its metadata. Its height has to be a whole number of blocks."""
    import turbojpeg

    try:
        return bytes(turbojpeg.transform(jpeg, op=turbojpeg.OP.ROT90, perfect=True, copynone=True))
    except RuntimeError as error:
        raise DataError(f"cannot turn this JPEG: {error}", "Copy the file again, or leave the frame out.") from None


def why_not_turnable(jpeg: bytes) -> str:
    """Say what keeps JPEGs like this one from being turned without loss, or return an empty string."""
    try:
        turned_clockwise(jpeg)
    except ImportError:
        return "the package turbojpeg is not installed"
    except DataError as error:
        return "their size is not a whole number of JPEG blocks" if "perfect" in error.cause else ""
    return ""
