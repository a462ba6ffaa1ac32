"""Each architecture of transformers, shrunk until it runs in milliseconds."""

import inspect
from contextlib import suppress

import torch
import transformers
from torch import nn

CLASSES = 3
SIDE = 64
_SIZES = {
    32: "hidden_size d_model n_embd dim emb_dim embedding_size pooler_hidden_size word_embed_proj_dim d_latents "
    "intermediate_size hidden_dim d_ff d_inner dff ffn_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size "
    "shared_expert_intermediate_size input_embedding_size output_embedding_size true_hidden_size entity_emb_size "
    "intra_bottleneck_size feed_forward_size decoder_hidden_size fusion_hidden_size auxiliary_channels "
    "aspp_out_channels num_latents ffn_hidden_size shape_embed_dim pronunciation_embed_dim entity_vocab_size",
    16: "head_dim d_kv d_head kv_channels attention_head_size v_head_dim kv_lora_rank q_lora_rank patch_size",
    8: "rotary_dim qk_rope_head_dim qk_nope_head_dim",
    4: "num_experts num_local_experts n_routed_experts",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers n_head n_heads "
    "num_attention_heads num_heads encoder_attention_heads decoder_attention_heads num_key_value_heads "
    "num_experts_per_tok num_self_attends_per_block num_self_attention_heads num_cross_attention_heads",
    1: "n_group topk_group first_k_dense_replace",
    SIDE: "image_size",
}
_SIZE_OF = {name: size for size, names in _SIZES.items() for name in names.split()}
_STAGES = {"hidden_sizes": [8, 16, 32, 32], "depths": [1] * 4}
_SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4, "patch_size": 4}
_DEEPER = {"num_hidden_layers": 4}
_OWN = {
    **dict.fromkeys(["resnet", "poolformer"], _STAGES),
    **dict.fromkeys(["convnext", "convnextv2"], _STAGES | {"patch_size": 4}),
    **dict.fromkeys(["swin", "swinv2", "donut-swin"], _SWIN),
    **dict.fromkeys(["segformer", "pvt", "pvt_v2"], _STAGES | {"num_attention_heads": [1] * 4}),
    **dict.fromkeys(["beit", "data2vec-vision"], _DEEPER | {"out_indices": [1, 2, 3, 4], "add_fpn": True}),
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "bit": {"hidden_sizes": [32] * 4, "depths": [1] * 4, "num_groups": 2},
    "cvt": {"embed_dim": [8, 12, 24], "depth": [1, 2, 3]},
    "dpt": {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [8] * 4},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.2, "hidden_dim": 128},
    "focalnet": {"embed_dim": 8, "depths": [1] * 4, "hidden_sizes": [8, 16, 32, 64], "patch_size": 4},
    "hiera": {"embed_dim": 8, "depths": [1] * 4, "image_size": [SIDE, SIDE]},
    "imagegpt": {"vocab_size": 9},
    "levit": {"hidden_sizes": [32] * 3, "depths": [1] * 3},
    "mobilevit": {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "patch_size": 2},
    "mobilevitv2": {"width_multiplier": 0.25, "patch_size": 2},
    "regnet": _STAGES | {"groups_width": 8},
    "perceiver": {"num_cross_attention_heads": 1, "image_size": 224},
    "lilt": {"hidden_size": 48},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "canine": {"num_hash_buckets": 256, "max_position_embeddings": 256},
    "funnel": {"block_sizes": [1, 1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "longformer": {"attention_window": 8},
    "reformer": {"axial_pos_embds_dim": [16, 16], "attn_layers": ["local", "lsh"], "hash_seed": 0},
    "xmod": {"default_language": "en_XX"},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "zamba": {"num_hidden_layers": 8, "attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "chunk_size": 8},
    **dict.fromkeys(["qwen3_next", "qwen3_5_text", "qwen4_text"], _DEEPER),
}
_MOST_WEIGHTS = 40_000_000


def tiny_settings(kind, **stated):
    """A configuration. `stated` goes to it, and to each of its parts that has such a setting."""
    usual = kind()
    names = {*inspect.signature(kind.__init__).parameters}
    sizes = {name: size for name, size in _SIZE_OF.items() if name in names and type(getattr(usual, name, 0)) is int}
    sizes |= {name: _SIZE_OF[name] for name in names & {"num_key_value_heads", "head_dim"}}  # often None
    parts = {
        name: tiny_settings(type(part), **stated).to_dict()
        for name, part in vars(usual).items()
        if isinstance(part, transformers.PretrainedConfig) and name in names
    }
    for part in parts.values():
        part.pop("_name_or_path", None)
    return kind(**sizes | stated | parts | _OWN.get(kind.model_type, {}))


def tiny_model(class_name, model_type, **stated):
    kind = getattr(transformers, class_name)
    settings = tiny_settings(transformers.CONFIG_MAPPING[model_type], **stated)
    settings.num_labels = CLASSES
    if model_type == "upernet":
        settings.backbone_config.out_features, settings.use_auxiliary_head = (
            [f"stage{at}" for at in (1, 2, 3, 4)],
            False,
        )
    with suppress(RuntimeError), torch.device("meta"):  # some constructors read a tensor
        if sum(each.numel() for each in kind(settings).parameters()) > _MOST_WEIGHTS:
            raise ValueError("it does not shrink")
    network = kind(settings).eval().requires_grad_(False)
    for weight in network.parameters():  # the usual ones are so small that every row gives the same logits
        if weight.ndim > 1 and weight[0].numel():
            nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    return network
