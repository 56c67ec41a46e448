"""PyTorch blocks for co-salient object detection.

A batch is flat, ``(N, C, H, W)``. ``group_sizes`` says which consecutive images belong together;
``None`` means one group.
"""

from cosodkit.consensus.correlation import (
    CoRepresentation,
    CorrelationFusion,
    MaskedAveragePooling,
    RearrangedSelfCorrelation,
)
from cosodkit.consensus.democratic_prototype import DemocraticPrototype
from cosodkit.consensus.emd_matching import EMDMatching
from cosodkit.consensus.foreground_cues import ForegroundCues
from cosodkit.consensus.gam import GAM
from cosodkit.consensus.gpp import GPP
from cosodkit.consensus.group_mean import GroupMean
from cosodkit.consensus.gw_matching import GWMatching
from cosodkit.consensus.igp import IGP
from cosodkit.consensus.nonlocal_matching import NonLocalMatching
from cosodkit.consensus.scam import SCAM
from cosodkit.decoding.correlation_encoder import CorrelationEncoder
from cosodkit.decoding.democratic_enhancement import DemocraticEnhancement
from cosodkit.decoding.detail import DetailStem, Subpixel
from cosodkit.decoding.eem import EEM
from cosodkit.decoding.fpn import FPN
from cosodkit.decoding.gates import Add, ChannelGate, Complement, MaskGate, Pool, Resize, Sigmoid
from cosodkit.decoding.heads import (
    AuxiliaryClassifier,
    ConfidenceEnhancement,
    MaskHead,
    ResidualHead,
    SideHead,
)
from cosodkit.decoding.lookalikes import LookalikeMean
from cosodkit.decoding.mixer import Mixer
from cosodkit.decoding.modulated_fpn import ModulatedFPN
from cosodkit.losses.classification import ClassBCELoss, ClassCELoss
from cosodkit.losses.collaborating import GroupCollaboratingLoss
from cosodkit.losses.contrastive import ContrastiveLoss
from cosodkit.losses.cross_entropy import BCELoss, FocalLoss, WBCELoss
from cosodkit.losses.overlap import BackgroundIoULoss, DiceLoss, IoULoss
from cosodkit.losses.self_contrastive import SelfContrastiveLoss
from cosodkit.losses.triplet import SymmetricTripletLoss
from cosodkit.plugins import load_blocks
from cosodkit.registry import create_module, list_modules, register_module

__all__ = [
    "EEM",
    "FPN",
    "GAM",
    "GPP",
    "IGP",
    "SCAM",
    "Add",
    "AuxiliaryClassifier",
    "BCELoss",
    "BackgroundIoULoss",
    "ChannelGate",
    "ClassBCELoss",
    "ClassCELoss",
    "CoRepresentation",
    "Complement",
    "ConfidenceEnhancement",
    "ContrastiveLoss",
    "CorrelationEncoder",
    "CorrelationFusion",
    "DemocraticEnhancement",
    "DemocraticPrototype",
    "DetailStem",
    "DiceLoss",
    "EMDMatching",
    "FocalLoss",
    "ForegroundCues",
    "GWMatching",
    "GroupCollaboratingLoss",
    "GroupMean",
    "IoULoss",
    "LookalikeMean",
    "MaskGate",
    "MaskHead",
    "MaskedAveragePooling",
    "Mixer",
    "ModulatedFPN",
    "NonLocalMatching",
    "Pool",
    "RearrangedSelfCorrelation",
    "ResidualHead",
    "Resize",
    "SelfContrastiveLoss",
    "SideHead",
    "Sigmoid",
    "Subpixel",
    "SymmetricTripletLoss",
    "WBCELoss",
    "create_module",
    "list_modules",
    "load_blocks",
    "register_module",
]
