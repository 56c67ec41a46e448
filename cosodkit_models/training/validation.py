"""Scoring a network on held-out groups, as ``predict`` and then ``evaluate`` would."""

from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object

from cosodkit.metrics import score_mask, summarize
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.masks import read_mask, read_prediction
from cosodkit_models.data.reading import read_picture
from cosodkit_models.model.network import Network
from cosodkit_models.outputs.pictures import to_grey
from cosodkit_models.prediction.predictor import Predictor
from cosodkit_models.problems import raise_problems


def validate(network: Network, dataset: GroupDataset, accelerator: Accelerator) -> dict[str, float]:
    """Return the figures of ``evaluate``. Each process predicts its share of the groups."""
    # Running statistics drift apart between processes, and the first one's are saved.
    broadcast([each for each in network.buffers() if each.is_floating_point()])
    predictor, scores = Predictor(network, accelerator.device), []
    for group in dataset.groups[accelerator.process_index :: accelerator.num_processes]:
        pictures, truths = zip(*group, strict=True)
        for place, mask in predictor.stream(pictures):
            truth = read_mask(truths[place])
            size = truth.shape[0], truth.shape[1]
            scores.append(score_mask(read_prediction(to_grey(mask), size), truth))
    network.train()
    return summarize(gather_object(scores))


def check_readable(dataset: GroupDataset) -> None:
    """Decode the held-out files now, rather than fail on one after hours of training."""
    problems = []
    for pair in (pair for group in dataset.groups for pair in group):
        for read, path in zip((read_picture, read_mask), pair, strict=True):
            try:
                read(path)
            except ValueError as error:
                problems.append(str(error))
    raise_problems(problems)
