"""PyTorch blocks for co-salient object detection.

A batch is flat, ``(N, C, H, W)``. ``group_sizes`` says which consecutive images belong together;
``None`` means one group.
"""

from cosodkit.consensus.emd_matching import EMDMatching
from cosodkit.consensus.foreground_cues import ForegroundCues
from cosodkit.consensus.gam import GAM
from cosodkit.consensus.gpp import GPP
from cosodkit.consensus.group_mean import GroupMean
from cosodkit.consensus.gw_matching import GWMatching
from cosodkit.consensus.igp import IGP
from cosodkit.consensus.nonlocal_matching import NonLocalMatching
from cosodkit.consensus.scam import SCAM
from cosodkit.decoding.detail import DetailStem, Subpixel
from cosodkit.decoding.eem import EEM
from cosodkit.decoding.fpn import FPN
from cosodkit.decoding.gates import Add, ChannelGate, Pool, Resize
from cosodkit.decoding.heads import MaskHead, ResidualHead, SideHead
from cosodkit.decoding.mixer import Mixer
from cosodkit.decoding.modulated_fpn import ModulatedFPN
from cosodkit.losses.classification import ClassBCELoss, ClassCELoss
from cosodkit.losses.contrastive import ContrastiveLoss
from cosodkit.losses.cross_entropy import BCELoss, WBCELoss
from cosodkit.losses.overlap import DiceLoss, IoULoss
from cosodkit.registry import create_module, list_modules, register_module

__all__ = [
    "EEM",
    "FPN",
    "GAM",
    "GPP",
    "IGP",
    "SCAM",
    "Add",
    "BCELoss",
    "ChannelGate",
    "ClassBCELoss",
    "ClassCELoss",
    "ContrastiveLoss",
    "DetailStem",
    "DiceLoss",
    "EMDMatching",
    "ForegroundCues",
    "GWMatching",
    "GroupMean",
    "IoULoss",
    "MaskHead",
    "Mixer",
    "ModulatedFPN",
    "NonLocalMatching",
    "Pool",
    "ResidualHead",
    "Resize",
    "SideHead",
    "Subpixel",
    "WBCELoss",
    "create_module",
    "list_modules",
    "register_module",
]
