"""OpenCV, or what to do on a server that lacks the desktop libraries which insightface's build links to."""

from facebench.errors import FacebenchError

try:
    import cv2
except ImportError as error:
    raise FacebenchError(
        f"OpenCV does not load ({error}). On a server, install its build for one, which needs no root: "
        "pip install --force-reinstall --no-deps opencv-python-headless"
    ) from None

__all__ = ["cv2"]
