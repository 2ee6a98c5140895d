"""Every built-in loss, format and protocol. A new one is a file in its package, and a line here.

Each is imported when it is first used, so that `--help` can list them at no cost.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any


class Registry(Mapping[str, Any]):
    def __init__(self, package: str, places: dict[str, str]) -> None:
        self.package, self.places = package, places

    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"facebench.{self.package}.{self.places[name]}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


LOSSES = Registry(
    "losses",
    {
        "softmax": "softmax:Softmax",
        "normface": "normface:NormFace",
        "sphereface": "sphereface:SphereFace",
        "cosface": "cosface:CosFace",
        "arcface": "arcface:ArcFace",
        "circle": "circle:Circle",
        "adacm": "adacm:AdaCM",
        "adaptiveface": "adaptiveface:AdaptiveFace",
        "curricularface": "curricularface:CurricularFace",
        "adaface": "adaface:AdaFace",
        "magface": "magface:MagFace",
        "subcenter": "subcenter:SubCenter",
        "ldam": "ldam:LDAM",
        "balanced-softmax": "balanced_softmax:BalancedSoftmax",
        "center": "center:Center",
        "contrastive": "pairs:Contrastive",
        "triplet": "pairs:Triplet",
    },
)
SOURCE_FORMATS = Registry(
    "sources",
    {
        "folders": "folders:list_folders",
        "unlabelled": "folders:list_unlabelled",
        "recordio": "record_packs:list_recordio",
        "webdataset": "webdataset:list_webdataset",
        "parquet": "hf_parquet:list_parquet",
        "list": "image_lists:list_images",
        "bin": "bin_files:list_bin",
        "msceleb": "msceleb:list_msceleb",
        "manifest": "manifests:list_manifest",
    },
)
EXPORT_FORMATS = Registry(
    "exports",
    {
        "folders": "folders:write_folders",
        "recordio": "recordio:write_recordio",
        "webdataset": "webdataset:write_webdataset",
        "parquet": "hf_parquet:write_parquet",
    },
)
PROTOCOLS = Registry(
    "protocols",
    {
        "identities": "identities:Identities",
        "heldout": "heldout:Heldout",
        "pairs": "pairs:Pairs",
        "cfp": "cfp:Cfp",
        "ytf": "ytf:Ytf",
        "blufr": "blufr:Blufr",
        "ijb": "ijb:Ijb",
        "megaface": "megaface:MegaFace",
    },
)
