"""Time IGP and GAM beside their literal forms. Run ``python -m tests.benchmarks.consensus``."""

import torch

from cosodkit import GAM, IGP
from tests.benchmarks.features import clustered
from tests.benchmarks.measure import DEVICE, Case, Peer, arguments, report
from tests.reference import topicnet


def cases():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    igp, gam = IGP(512).to(DEVICE), GAM(512).to(DEVICE)
    theta, phi = torch.randn(2, 512, 512, device=DEVICE) / 512**0.5

    def literal_igp(x):
        return topicnet.igp(x, igp.embed.weight, theta, phi, igp.output.weight)

    def literal_gam(x):
        return topicnet.gam(x, gam.query, gam.key, gam.output)

    for name, block, literal in (("IGP", igp, literal_igp), ("GAM", gam, literal_gam)):
        peers = [Peer("literal", literal, block)]
        yield Case(f"{name}, 5 images", [clustered(5)], peers, memory_target=2)
        yield Case(f"{name}, 16 images", [clustered(16)], peers, target=3 if block is igp else 1)
        yield Case(f"{name}, 16 images, with backward", [clustered(16)], peers, backward=True)
        yield Case(f"{name}, 50 images", [clustered(50)], peers)


if __name__ == "__main__":
    report(cases(), arguments(__doc__))
