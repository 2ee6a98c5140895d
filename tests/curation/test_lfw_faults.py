import numpy as np
import pandas as pd

import facebench
from benchmarks.curate import relabelled


def test_lfws_own_and_planted_faults(shared, lfw_manifest):
    planted = lfw_manifest.with_name("planted.parquet")
    relabelled(pd.read_parquet(lfw_manifest), np.random.default_rng(5)).to_parquet(planted)
    frame = pd.read_parquet(
        facebench.curate(planted, "clean.parquet", model=shared.lfw / "embeddings.parquet")
    )
    strangers = frame.planted == "stranger"
    assert (
        frame.dropped[strangers].notna().mean() >= 0.95 and frame.dropped[~strangers].notna().mean() <= 0.02
    )
    clashes = frame[frame.dropped == "duplicate under two identities"]
    pairs = {
        frozenset(key.split("/")[0] for key in pair)
        for pair in zip(clashes.key, clashes.clashed_with, strict=True)
    }
    assert pairs >= {frozenset(("Carlos_Beltran", "Raul_Ibanez")), frozenset(("Bart_Hendricks", "Ricky_Ray"))}
