"""What the rules of small_models.py cannot guess, for each type of config."""

_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_IMAGE_TOKENS = {
    "<image>": 300,
    "IMGIMGAZ": 301,
    "<|extra_200|>": 302,
    "<|visual token 000000|>": 303,
}
_SMALL_VQ = {"base_channels": 32, "channel_multiplier": [1, 1], "num_res_blocks": 1}


def _sections(*sizes):
    return {"rope_parameters": _ROPE | {"mrope_section": list(sizes)}}


_GROUPS = {
    "apertus1p5_vision_tokenizer janus_vqgan": _SMALL_VQ | {"codebook_size": 64},
    "bamba": {"attn_layer_indices": [1]},
    "blip-2 instructblip instructblipvideo": {"image_token_index": 300, "video_token_index": 300},
    "blt_local_encoder blt_local_decoder": {"hidden_size_global": 64},
    "chameleon emu3": {"vocabulary_map": _IMAGE_TOKENS},
    "chameleon_vqgan emu3_vqgan": _SMALL_VQ,
    "cohere_asr_v2_alignment_head": {"word_timestamp_layer": 0, "word_boundary_layer": 1},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROPE | {"mrope_section": [3, 3, 2]}}
    },
    "d_fine deimv2": {"decoder_layers": 2, "eval_idx": -1, "decoder_n_points": 4},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "falcon_h1": {"mamba_d_ssm": 128, "mamba_d_head": 32},
    "florence_vision": {"embed_dim": (32, 32, 32, 64), "window_size": 4},
    "gemma4_audio": {"subsampling_conv_channels": (80, 32)},
    "glm4v_text glm_image_text": _sections(2, 3, 3),
    "glm4v_moe_text": _sections(2, 1, 1),
    "glm5_next_text": {"index_kpool": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hunyuan_vl_text": _sections(2, 2, 2, 2),
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mimi mimi_decoder pocket_tts_audio_tokenizer_decoder": {"upsample_groups": 1},
    "molmo2_adapter molmo3_adapter": {"vision_feature_layer": [1, 0]},
    "muse_spark_audio": {"num_hidden_layers": 4, "hidden_sizes": (16, 16, 32, 32)},
    "perceiver": {"d_latents": 64, "num_self_attends_per_block": 2, "num_latents": 8},
    "pix2struct_text_model": {"initializer_range": 0.02},
    "qwen2_5_omni_bigvgan": {"upsample_initial_channel": 64},
    "qwen2_5_omni_thinker": {"vision_start_token_id": 299},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 64},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
    "sam2_hiera_det_model": {
        "blocks_per_stage": [1, 1, 2, 1],
        "global_attention_blocks": [3],
        "hidden_size": 96,
    },
    "sam3_vit_model": {"image_size": 112, "window_size": 4, "global_attn_indexes": [1]},
    "sam3_vision_model": {"backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]]},
    "sam3_tracker_prompt_encoder": {"image_size": 112},
    "step3p5": {"sliding_window": 4},
    "t5gemma2_text t5gemma2_decoder": {"dropout_rate": 0.0},
    "tvp": {"max_img_size": 64, "visual_prompt_size": 8},
    "vibevoice_acoustic_tokenizer vibevoice_acoustic_tokenizer_encoder": {"num_filters": 2},
    "vibevoice_acoustic_tokenizer_decoder": {"num_filters": 2},
    "vibevoice_asr": {"acoustic_tokenizer_chunk_size": 3200},
    "vitpose_backbone": {"image_size": [64, 64]},
    "vits": {
        "upsample_initial_channel": 32,
        "use_stochastic_duration_prediction": False,
        "speaking_rate": 100.0,
    },
    "xclip_vision_model": {"num_frames": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 4, "layers_block_type": ["linear_attention", "hybrid"] * 2},
    "align": {"projection_dim": 320},
    "align_vision_model efficientnet": {
        "width_coefficient": 0.25,
        "depth_coefficient": 0.25,
        "hidden_dim": 320,
    },
    "apertus1p5": {"image_token_offset": 100, "audio_token_offset": 164},
    "apertus1p5_text": {"vocab_size": 5000},
    "blt": {"encoder_hash_byte_group_vocab": 100, "use_cache": False},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 64},
    },
    "dory": {
        "num_hidden_layers": 3,
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 1,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    },
    "fun_asr_nano": {"adaptor_config": {"hidden_size": 64, "intermediate_size": 16}},
    "llama4_vision_model": {"intermediate_size": 256},
    "mllama_vision_model": {"intermediate_layers_indices": [0]},
    "moonshine_streaming": {"num_key_value_heads": 4},
    "musicgen musicgen_melody": {"dropout": 0.0},
    "pvt": {"image_size": 224, "hidden_sizes": (8, 16, 40, 64)},
    "recurrent_gemma": {"block_types": ("recurrent", "attention")},
}
SETTINGS = {name: given for names, given in _GROUPS.items() for name in names.split()}
