"""PyTorch blocks for co-salient object detection.

A batch is flat, ``(N, C, H, W)``. ``group_sizes`` says which consecutive images belong together;
``None`` means one group.
"""

from cosodkit.consensus.emd_matching import EMDMatching
from cosodkit.consensus.gam import GAM
from cosodkit.consensus.gpp import GPP
from cosodkit.consensus.group_mean import GroupMean
from cosodkit.consensus.gw_matching import GWMatching
from cosodkit.consensus.igp import IGP
from cosodkit.consensus.nonlocal_matching import NonLocalMatching
from cosodkit.consensus.scam import SCAM
from cosodkit.decoding.eem import EEM
from cosodkit.decoding.fpn import FPN
from cosodkit.decoding.gates import Add, ChannelGate, Resize
from cosodkit.decoding.heads import MaskHead, SideHead
from cosodkit.decoding.modulated_fpn import ModulatedFPN
from cosodkit.losses.classification import ClassBCELoss, ClassCELoss
from cosodkit.losses.contrastive import ContrastiveLoss
from cosodkit.losses.overlap import DiceLoss, IoULoss
from cosodkit.losses.wbce import WBCELoss
from cosodkit.registry import create_module, list_modules, register_module

__all__ = [
    "EEM",
    "FPN",
    "GAM",
    "GPP",
    "IGP",
    "SCAM",
    "Add",
    "ChannelGate",
    "ClassBCELoss",
    "ClassCELoss",
    "ContrastiveLoss",
    "DiceLoss",
    "EMDMatching",
    "GWMatching",
    "GroupMean",
    "IoULoss",
    "MaskHead",
    "ModulatedFPN",
    "NonLocalMatching",
    "Resize",
    "SideHead",
    "WBCELoss",
    "create_module",
    "list_modules",
    "register_module",
]
