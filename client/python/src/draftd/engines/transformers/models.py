"""The classes of transformers that give the same logits for tokens in one pass as one by one.

To add one, list it here and run tests/python/test_transformers_matrix.py. That cannot show a fault
that a tiny model lacks, such as experts that drop tokens when they are full, so read the model too.
"""

_ANY_CACHE = """
    AfmoeForCausalLM AudioFlamingo3ForConditionalGeneration AyaVisionForConditionalGeneration
    BeamForCausalLM Cohere2ForCausalLM Cohere2MoeForCausalLM Cohere2VisionForConditionalGeneration
    CwmForCausalLM Dots1ForCausalLM ErgoForCausalLM Exaone4ForCausalLM
    Exaone4_5_ForConditionalGeneration ExaoneMoeForCausalLM FlintForCausalLM Gemma2ForCausalLM
    Gemma3ForCausalLM Gemma3ForConditionalGeneration Gemma3nForCausalLM Gemma4ForCausalLM
    Gemma4ForConditionalGeneration Gemma4UnifiedForCausalLM Gemma4UnifiedForConditionalGeneration
    GotOcr2ForConditionalGeneration GptOssForCausalLM GraniteMoeSWAForCausalLM GraniteSWAForCausalLM
    Idefics2ForConditionalGeneration InternVLForConditionalGeneration Kolibri1ForCausalLM
    LagunaForCausalLM LightOnOcrForConditionalGeneration Llama4ForCausalLM
    Llama4ForConditionalGeneration LlavaOnevision15ForConditionalGeneration
    LlavaOnevisionForConditionalGeneration MellumForCausalLM Ministral3ForCausalLM
    MinistralForCausalLM Mistral3ForConditionalGeneration MistralForCausalLM MixtralForCausalLM
    ModernBertDecoderForCausalLM MossTranscribeDiarizeForConditionalGeneration
    MuseGlimmerForConditionalGeneration MusicFlamingoForConditionalGeneration Olmo3ForCausalLM
    OpenAIGPTLMHeadModel Ovis2ForConditionalGeneration Ovis2_5ForConditionalGeneration
    Phi3ForCausalLM Phi4MultimodalForCausalLM PhimoeForCausalLM QianfanOCRForConditionalGeneration
    Qwen2AudioForConditionalGeneration Qwen2ForCausalLM Qwen2MoeForCausalLM
    Qwen2VLForConditionalGeneration Qwen2_5_VLForConditionalGeneration Qwen3ForCausalLM
    Qwen3MoeForCausalLM SmolLM3ForCausalLM Starcoder2ForCausalLM T5Gemma2ForConditionalGeneration
    T5GemmaForConditionalGeneration VaultGemmaForCausalLM VideoLlama3ForConditionalGeneration
"""
# If their config names a sliding window, the cache applies it and their attention mask does not.
# A draft's later tokens would then see more of the past than they should.
_FULL_CACHE = """
    AXK1ForCausalLM Apertus1p5TextForCausalLM ApertusForCausalLM ArceeForCausalLM
    AriaForConditionalGeneration AriaTextForCausalLM BartForCausalLM BartForConditionalGeneration
    BigBirdPegasusForCausalLM BioGptForCausalLM BitNetForCausalLM BlenderbotForCausalLM
    BlenderbotForConditionalGeneration BlenderbotSmallForCausalLM
    BlenderbotSmallForConditionalGeneration BloomForCausalLM CTRLLMHeadModel CodeGenForCausalLM
    CohereForCausalLM Cosmos3EdgeForConditionalGeneration Cosmos3OmniForConditionalGeneration
    DeepseekV2ForCausalLM DeepseekV3ForCausalLM DeepseekVLForConditionalGeneration
    DeepseekVLHybridForConditionalGeneration DiffLlamaForCausalLM Emu3ForCausalLM
    EncoderDecoderModel Ernie4_5ForCausalLM Ernie4_5_MoeForCausalLM FalconForCausalLM
    FlexOlmoForCausalLM FuyuForCausalLM GPT2LMHeadModel GPTBigCodeForCausalLM GPTJForCausalLM
    GPTNeoForCausalLM GPTNeoXForCausalLM GPTNeoXJapaneseForCausalLM GemmaForCausalLM GitForCausalLM
    Glm46VForConditionalGeneration Glm4ForCausalLM Glm4MoeForCausalLM Glm4MoeLiteForCausalLM
    Glm4vForConditionalGeneration Glm4vMoeForConditionalGeneration GlmAsrForConditionalGeneration
    GlmForCausalLM GraniteDoclingForConditionalGeneration GraniteForCausalLM GraniteMoeForCausalLM
    GraniteMoeSharedForCausalLM HYV3ForCausalLM HeliumForCausalLM HunYuanDenseV1ForCausalLM
    HunYuanMoEV1ForCausalLM HunYuanVLForConditionalGeneration HyperCLOVAXForCausalLM
    HyperCLOVAXVisionV2ForConditionalGeneration Idefics3ForConditionalGeneration Jais2ForCausalLM
    JetMoeForCausalLM Kimi_K25ForConditionalGeneration Kosmos2_5ForConditionalGeneration
    LEDForConditionalGeneration Lfm2ForCausalLM Lfm2VlForConditionalGeneration LlamaForCausalLM
    LlavaForConditionalGeneration LlavaNextForConditionalGeneration
    LlavaNextVideoForConditionalGeneration LongT5ForConditionalGeneration LongcatFlashForCausalLM
    M2M100ForConditionalGeneration MBartForCausalLM MBartForConditionalGeneration
    MT5ForConditionalGeneration MarianForCausalLM MarianMTModel MiniCPM3ForCausalLM
    MiniCPM5MoeForCausalLM MiniMaxM2ForCausalLM Mistral4ForCausalLM MllamaForCausalLM
    MllamaForConditionalGeneration MptForCausalLM MvpForCausalLM MvpForConditionalGeneration
    NanoChatForCausalLM NemotronForCausalLM OPTForCausalLM Olmo2ForCausalLM OlmoForCausalLM
    OlmoeForCausalLM OmniASRForConditionalGeneration PLBartForCausalLM
    PLBartForConditionalGeneration PaddleOCRVLForConditionalGeneration PegasusForCausalLM
    PegasusForConditionalGeneration PegasusXForConditionalGeneration PersimmonForCausalLM
    PhiForCausalLM Qwen3VLForConditionalGeneration Qwen3VLMoeForConditionalGeneration
    SeamlessM4TForTextToText SeamlessM4Tv2ForTextToText SeedOssForCausalLM
    SmolVLMForConditionalGeneration SolarOpenForCausalLM StableLmForCausalLM
    T5ForConditionalGeneration TrOCRForCausalLM UMT5ForConditionalGeneration
    VideoLlavaForConditionalGeneration VipLlavaForConditionalGeneration
    VoxtralForConditionalGeneration WhisperForCausalLM XGLMForCausalLM YoutuForCausalLM
"""
# These take a token's position from position_ids alone, and a mask of four dimensions as it is.
_TREES = """
    AXK1ForCausalLM Apertus1p5TextForCausalLM ApertusForCausalLM ArceeForCausalLM
    AriaTextForCausalLM BeamForCausalLM BioGptForCausalLM BitNetForCausalLM CTRLLMHeadModel
    CodeGenForCausalLM CohereForCausalLM DeepseekV2ForCausalLM DeepseekV3ForCausalLM
    DiffLlamaForCausalLM Dots1ForCausalLM Emu3ForCausalLM Ernie4_5ForCausalLM
    Ernie4_5_MoeForCausalLM Exaone4ForCausalLM FalconForCausalLM FlexOlmoForCausalLM GPT2LMHeadModel
    GPTBigCodeForCausalLM GPTJForCausalLM GPTNeoXForCausalLM GPTNeoXJapaneseForCausalLM
    GemmaForCausalLM Glm4ForCausalLM Glm4MoeForCausalLM Glm4MoeLiteForCausalLM GlmForCausalLM
    GraniteForCausalLM GraniteMoeForCausalLM GraniteMoeSharedForCausalLM HYV3ForCausalLM
    HeliumForCausalLM HunYuanDenseV1ForCausalLM HunYuanMoEV1ForCausalLM HyperCLOVAXForCausalLM
    Jais2ForCausalLM JetMoeForCausalLM Lfm2ForCausalLM LlamaForCausalLM LongcatFlashForCausalLM
    MellumForCausalLM MiniCPM3ForCausalLM MiniCPM5MoeForCausalLM MiniMaxM2ForCausalLM
    Ministral3ForCausalLM Mistral4ForCausalLM MistralForCausalLM MixtralForCausalLM
    MllamaForCausalLM NanoChatForCausalLM NemotronForCausalLM OPTForCausalLM Olmo2ForCausalLM
    OlmoForCausalLM OlmoeForCausalLM PersimmonForCausalLM Phi3ForCausalLM Phi4MultimodalForCausalLM
    PhiForCausalLM PhimoeForCausalLM Qwen2ForCausalLM Qwen2MoeForCausalLM
    Qwen2VLForConditionalGeneration Qwen2_5_VLForConditionalGeneration Qwen3ForCausalLM
    Qwen3MoeForCausalLM Qwen3VLForConditionalGeneration Qwen3VLMoeForConditionalGeneration
    SeedOssForCausalLM SmolLM3ForCausalLM SolarOpenForCausalLM StableLmForCausalLM
    Starcoder2ForCausalLM XGLMForCausalLM YoutuForCausalLM
"""

EXACT_WITH_A_WINDOW = frozenset(_ANY_CACHE.split())
EXACT = EXACT_WITH_A_WINDOW | frozenset(_FULL_CACHE.split())
EXACT_IN_TREES = frozenset(_TREES.split())
