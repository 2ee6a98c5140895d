"""Well-known datasets, recognised by their counts."""

from typing import NamedTuple


class Published(NamedTuple):
    name: str
    identities: int
    images: int
    folder: str = ""  # what its RecordIO pack unpacks to


PUBLISHED = (
    Published("MS1MV2", 85_742, 5_822_653, "faces_emore"),
    Published("MS1MV3", 93_431, 5_179_510, "ms1m-retinaface-t1"),
    Published("MS1M-IBUG", 85_164, 3_804_846, "faces_ms1m_112x112"),
    Published("insightface's CASIA-WebFace", 10_572, 490_623, "faces_webface_112x112"),
    Published("raw CASIA-WebFace", 10_575, 494_414),
    Published("Glint360K", 360_232, 17_091_657, "glint360k"),
    Published("WebFace4M", 205_990, 4_235_242, "webface4m"),
    Published("WebFace12M", 617_970, 12_720_066, "webface12m"),
    Published("WebFace42M", 2_059_906, 42_474_557, "webface42m"),
    Published("MegaFace MF2", 672_057, 4_753_320),
    Published("MegaFace's distractors", 0, 1_027_060),
    Published("MS-Celeb-1M", 99_892, 8_456_240),
    Published("LFW", 5_749, 13_233),
)
NEAR = 0.02


def recognise(identities: int, images: int, name: str) -> tuple[str | None, str | None]:
    """The set that has exactly these counts; or else a note, if this looks like an altered copy of one."""

    def distance(known: Published) -> float:
        return max(
            abs(identities - known.identities) / max(known.identities, 1), abs(images / known.images - 1)
        )

    for known in sorted(PUBLISHED, key=distance):
        if distance(known) == 0:
            return known.name, None
        if (
            distance(known) <= NEAR
            or 0 < identities == known.identities
            or name.lower() == known.folder != ""
        ):
            return None, (
                f"It resembles {known.name}, but differs from the published copy, which has {known.images:,} "
                f"images of {known.identities:,} identities. Say so when you publish."
            )
    return None, None
