"""Small detectors of each kind, and a few seconds of training on drawn shapes."""

import warnings
from functools import cache

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, fcos, ssd
from torchvision.ops import MultiScaleRoIAlign, batched_nms

from ic_tool.backends.onnx.opencv_resize import resized
from tests.detection.shapes import NAMES, SIDE, as_items, as_tensor, drawn

WIDTH = 32


def block(inputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, WIDTH, 3, stride, 1), nn.BatchNorm2d(WIDTH), nn.ReLU())


class Backbone(nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Sequential(block(3, 4), block(WIDTH, 2), block(WIDTH, 1)), block(WIDTH, 2)

    def forward(self, images):
        return {"0": (fine := self.fine(images)), "1": self.coarse(fine)}


def _anchors(*sizes):
    return anchor_utils.AnchorGenerator(sizes, ((1.0,),) * 2)


_SIZE = {"min_size": SIDE, "max_size": SIDE}


def faster(**more):
    return detection.FasterRCNN(
        Backbone(),
        rpn_anchor_generator=_anchors((16, 22), (26, 32)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 1),
        box_head=faster_rcnn.TwoMLPHead(9 * WIDTH, 64),
        box_predictor=faster_rcnn.FastRCNNPredictor(64, 4),
        rpn_post_nms_top_n_train=24,
        rpn_post_nms_top_n_test=24,
        **_SIZE | more,
    )


def retina(**more):
    model = detection.RetinaNet(Backbone(), 4, anchor_generator=_anchors((16, 22), (26, 32)), **_SIZE | more)
    model.head.classification_head.conv = model.head.regression_head.conv = nn.Identity()
    return model


def centred(**more):
    head = fcos.FCOSHead(WIDTH, 1, 4, num_convs=0)
    nn.init.constant_(head.regression_head.bbox_reg.bias, 1)
    return detection.FCOS(Backbone(), 4, anchor_generator=_anchors((8,), (16,)), head=head, **_SIZE | more)


def single_shot(**more):
    anchors = anchor_utils.DefaultBoxGenerator([[2], [2]], scales=[0.28, 0.4, 0.5])
    return ssd.SSD(Backbone(), anchors, (SIDE, SIDE), 4, head=ssd.SSDHead([WIDTH] * 2, [4, 4], 4), **more)


TORCHVISION = {"Faster R-CNN": faster, "RetinaNet": retina, "FCOS": centred, "SSD": single_shot}


class Yolo(nn.Module):
    """Its output is put together as Ultralytics' `Detect` does it, or as `YOLOXHead` does."""

    def __init__(self, layout):
        super().__init__()
        self.layout, self.backbone = layout, Backbone()
        widths = (4, len(NAMES)) if layout == "ultralytics" else (4, 1, len(NAMES))
        self.heads = nn.ModuleList(nn.ModuleList(nn.Conv2d(WIDTH, each, 1) for each in widths) for _ in range(2))
        places = [(x, y, stride) for stride in (8, 16) for y in range(SIDE // stride) for x in range(SIDE // stride)]
        self.register_buffer("grid", torch.tensor(places).float())

    def levels(self, images):
        features = self.backbone(images if self.layout == "ultralytics" else images / 255).values()
        return [[layer(each) for layer in own] for own, each in zip(self.heads, features, strict=True)]

    def decoded(self, moves):
        return torch.cat([moves[..., :2] + self.grid[:, :2], moves[..., 2:4].exp()], -1) * self.grid[:, 2:]

    def forward(self, images):
        levels = self.levels(images)
        if self.layout == "ultralytics":
            moves, logits = torch.cat([torch.cat(each, 1).flatten(2) for each in levels], 2).split((4, len(NAMES)), 1)
            return torch.cat([self.decoded(moves.transpose(1, 2)).transpose(1, 2), logits.sigmoid()], 1)
        joined = [torch.cat([moves, gate.sigmoid(), logits.sigmoid()], 1) for moves, gate, logits in levels]
        rows = torch.cat([each.flatten(2) for each in joined], 2).permute(0, 2, 1)
        return torch.cat([self.decoded(rows), rows[..., 4:]], -1) if self.layout == "yolox, decoded" else rows

    def losses(self, images, targets):
        """Each cell near an object's centre learns it. Positives weigh more, which makes it over-confident."""
        images = torch.stack(images) if self.layout == "ultralytics" else 255 * torch.stack(images).flip(1)
        rows = torch.cat([torch.cat(each, 1).flatten(2) for each in self.levels(images)], 2).transpose(1, 2)
        wanted, centres = torch.zeros(*rows.shape[:2], 5 + len(NAMES)), (self.grid[:, :2] + 0.5) * self.grid[:, 2:]
        for own, target in zip(wanted, targets, strict=True):
            for box, label in zip(target["boxes"], target["labels"], strict=True):
                centre, sides = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
                near = ((centres - centre).abs() < 6).all(1)
                moves = torch.cat([centre / self.grid[:, 2:] - self.grid[:, :2], (sides / self.grid[:, 2:]).log()], 1)
                own[near, :4], own[near, 4], own[near, 4 + label] = moves[near], 1, 1
        scores = F.binary_cross_entropy_with_logits(
            rows[..., 4:], wanted[..., 4 - rows.shape[2] :], pos_weight=torch.tensor(8)
        )
        return {"scores": scores, "boxes": (rows[..., :4] - wanted[..., :4])[wanted[..., 4] > 0].abs().mean()}


@cache
def trained(kind, steps=60):
    torch.manual_seed(0)
    model, items = TORCHVISION[kind]() if kind in TORCHVISION else Yolo(kind), as_items(drawn(0, 8 * steps))
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.015, total_steps=steps)
    for step in range(steps):
        images, targets = map(list, zip(*items[8 * step : 8 * step + 8], strict=True))
        optimiser.zero_grad()
        sum(getattr(model, "losses", model)(images, targets).values()).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def run_torchvision(model, images):
    found = (model([as_tensor(image)])[0] for image, _ in images)
    return [(each["boxes"], each["scores"], each["labels"]) for each in found]


@torch.no_grad()
def boxes_before_nms(model, image):
    """What the boxes are decoded from: each move, and Faster R-CNN's proposals too."""
    seen, is_rcnn = [], hasattr(model, "roi_heads")
    if is_rcnn:
        hooks = [model.rpn.register_forward_hook(lambda _, __, output: seen.append(output[0][0]))]
        hooks.append(model.roi_heads.box_predictor.register_forward_hook(lambda _, __, output: seen.append(output[1])))
    else:
        hooks = [model.head.register_forward_hook(lambda _, __, output: seen.append(output["bbox_regression"][0]))]
    model([as_tensor(image)])
    for hook in hooks:
        hook.remove()
    return torch.cat(seen, 1)


def export(model, path, names=NAMES, dynamic=False):
    import onnx

    axes = {"images": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, (torch.zeros(1, 3, SIDE, SIDE),), path, input_names=["images"], dynamic_axes=axes, dynamo=False
        )
    if model.layout == "ultralytics":
        onnx.helper.set_model_props(graph := onnx.load(path), {"names": str(dict(enumerate(names)))})
        onnx.save(graph, path)
    return path


def run_onnx(path, layout, images, side=SIDE, strides=(8, 16), iou=None):
    """Each image's detections, and its boxes before NMS. It is padded and shrunk as the layout's library does it."""
    import onnxruntime

    options, found, boxes = onnxruntime.SessionOptions(), [], []
    options.intra_op_num_threads = torch.get_num_threads()
    session, is_yolox = onnxruntime.InferenceSession(path, options), layout != "ultralytics"
    grid = torch.tensor([(x, y, each) for each in strides for y in range(side // each) for x in range(side // each)])
    for image, _ in images:
        ratio, pixels = side / max(image.size), torch.full((1, 3, side, side), 114.0)
        width, height = ((int if is_yolox else round)(ratio * each) for each in image.size)
        left, top = (0, 0) if is_yolox else (round((side - width) / 2 - 0.1), round((side - height) / 2 - 0.1))
        shrunk = resized((255 * as_tensor(image)).round().byte(), height, width)
        pixels[..., top : top + height, left : left + width] = shrunk
        rows = torch.from_numpy(
            session.run(None, {"images": (pixels.flip(1) if is_yolox else pixels / 255).numpy()})[0][0]
        )
        rows = rows if is_yolox else rows.T
        if layout == "yolox":
            rows[:, :4] = torch.cat([rows[:, :2] + grid[:, :2], rows[:, 2:4].exp()], 1) * grid[:, 2:]
        scores, classes = (rows[:, 4:5] * rows[:, 5:] if is_yolox else rows[:, 4:]).max(1)
        corners = torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)
        kept = batched_nms(corners, scores, classes, iou or (0.45 if is_yolox else 0.7))[:100]
        corners = (corners - torch.tensor([left, top] * 2)) / ratio
        corners = corners if is_yolox else corners.clamp(min=0).minimum(torch.tensor(image.size * 2))
        found.append((corners[kept], scores[kept], classes[kept]))
        boxes.append(corners)
    return found, torch.stack(boxes)
