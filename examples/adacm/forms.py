"""Other readings of AdaCM's description, for the studies in this folder."""

from facebench.losses.adacm import MIRROR, AdaCM
from facebench.losses.circle import negative_logit

FIXED_RADIUS = 0.3


class PositiveOnly(AdaCM):
    """Only the true class's threshold follows its margin."""

    def others(self, cosine, labels):
        return negative_logit(cosine, FIXED_RADIUS)


class ByColumn(AdaCM):
    """Each other class sets its own threshold, where AdaCM has the true class set them all."""

    def others(self, cosine, labels, classes):
        return negative_logit(cosine, MIRROR - self.margin_of(classes))
